/* Comparing a staged copy with what is in its place, to decide each entry's action. Nothing here
 * changes a file. */
#ifndef TM_COPY_SURVEY_H
#define TM_COPY_SURVEY_H

#include "copy/staging.h"

/* Decides for `first` and all that it holds. Reports a failure if any of it cannot be installed. */
bool survey(const copy_staging *staging, staged_entry *first);

/* Refuses to replace something by a thing of another kind. `old` gets what is there, or zeros. */
bool check_place(place *target, bool for_folder, struct stat *old, const copy_reporter *reporter);

#endif
