/* Asking the `tm` command for an allocation's job. Starting one takes Python, and joining one is
 * the same logic, so neither is written again here. See tm/_cli/locate.py. */
#ifndef TM_LIBTM_HELPER_H
#define TM_LIBTM_HELPER_H
#include "libtm/contact.h"

/* The scheduler's id for the Slurm or PBS allocation that we seem to be in, or NULL. */
const char *helper_allocation(void);
/* Returns a TM number, and says on stderr what went wrong. If `self` names no job yet, the
 * allocation's is started or joined. */
int helper_locate(contact *self);

#endif
