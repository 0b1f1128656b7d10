/* Unpacking one archive to DEST: where it goes, and that nothing shows before all has come.
 *
 * If DEST is a folder or ends in a slash, or there are several sources, each goes inside DEST under
 * its own name, unless DEST is the source's own path or the source ends in ".". Whether DEST is a
 * folder is decided once, at the start. Receivers that may share a DEST must therefore all be
 * created before any of them finishes. */
#ifndef TM_COPY_RECEIVER_H
#define TM_COPY_RECEIVER_H

#include "copy/staging.h"

/* A receiver prints this once it has looked at DEST. Hosts may share a file system, and one that
 * looked only after another had finished would take the fresh copy for a folder to copy into. So
 * the client keeps every receiver's stdin open until all have printed this, or have ended. */
#define COPY_READY "ready\n"

typedef struct copy_receiver copy_receiver;

/* These three report their failures. After one, only `receiver_destroy` may be called. */
copy_receiver *receiver_create(const char *dest, const mode_policy *policy, copy_reporter reporter);
bool receiver_feed(copy_receiver *self, const char *bytes, size_t length);
bool receiver_finish(copy_receiver *self);
/* From now on it accepts only what `host` would send for these sources: see wanted.h. */
void receiver_restrict(copy_receiver *self, char *const *sources, const char *host);
/* Removes what is unfinished. Takes NULL too. */
void receiver_destroy(copy_receiver *self);

/* Prints COPY_READY, and unpacks stdin. Returns the exit status. */
int receive_stdin(const char *dest, const mode_policy *policy);

#endif
