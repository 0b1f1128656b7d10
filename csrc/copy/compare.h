/* Whether replacing a file would change anything. */
#ifndef TM_COPY_COMPARE_H
#define TM_COPY_COMPARE_H

#include "copy/places.h"

/* Compares two files or symbolic links in time and content. False also if either cannot be read. */
bool files_are_same(place *one, place *other);

#endif
