/* From a path that the user gave to its place. This is the only code that follows links.
 *
 * A link is followed if we, root or the caller of sudo made it. Another user's link must not turn
 * our rights against us: root follows it only to what that user owns, and others only to what they
 * do not own themselves. Whoever can write a folder can also rename the links in it, so root takes
 * any link there for that user's. */
#ifndef TM_COPY_RESOLVE_H
#define TM_COPY_RESOLVE_H

#include "copy/places.h"
#include "copy/report.h"

/* The result belongs to the tree of `top`, and no place on the way to it was a link. A destination
 * need not exist. Returns NULL after reporting a failure, unless `reporter` is NULL. */
place *resolve_source(place *top, const char *path, const copy_reporter *reporter);
place *resolve_destination(place *top, const char *path, const copy_reporter *reporter);

#endif
