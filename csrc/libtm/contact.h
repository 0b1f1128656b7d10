/* Finding a sister's socket on this machine, by the rules of tm/_client/contact.py. */
#ifndef TM_LIBTM_CONTACT_H
#define TM_LIBTM_CONTACT_H
#include "libtm/public.h"
#include <stdbool.h>
#include <sys/un.h>

typedef struct {
    struct sockaddr_un address;
    tm_task_id task; /* that we are in, if it is one of this job's */
    char job[32];    /* if helper.h found it */
} contact;

/* Both return a TM number. A `job` that is NULL means $TM_JOBID, or else the only job here. */
int contact_find(contact *self, const char *job);
int contact_dial(const contact *self, int *fd);
/* Whether it is mother superior's own socket, and not a sister's. */
bool contact_is_mother(const contact *self);
/* Whether the name is one of this machine's own. */
bool contact_is_here(const char *host);

#endif
