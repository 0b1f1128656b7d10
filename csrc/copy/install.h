/* Putting a complete, staged copy in its place.
 *
 * A file, or a folder whose place is free, takes one rename. A folder that is already there is
 * merged into, as by `cp -r`: it keeps its inode, mode, owner and ACL, what the copy names in it is
 * replaced, and all else stays. Each source is surveyed whole before any of it is installed.
 *
 * Several hosts may do this to one target at once, with no lock. That is safe because each step
 * puts in place what they all want, and none deletes anything but its own scratch. */
#ifndef TM_COPY_INSTALL_H
#define TM_COPY_INSTALL_H

#include "copy/staging.h"

/* Reports a failure, and goes on with the next source. The caller destroys the staging. */
bool install_staging(copy_staging *staging);

#endif
