/* The job's host names, which come as a list of NameRuns. */
#ifndef TM_HOST_NAMES_H
#define TM_HOST_NAMES_H
#include "wire/codec.h"

/* For the caller to free. Empty if there is no such host. */
char *names_find(wire_list runs, int64_t host);
/* Appends the node file: a line for each slot, in the `order` of a list of Deals, and then host by
 * host. Returns false if either list makes no sense. */
bool names_list_slots(wire_list runs, wire_list order, buffer *into);

#endif
