/* The variables that OpenPBS gives each of its tasks anew. To PBS, all of ours are one task. */
#ifndef TM_HOST_PBS_VARIABLES_H
#define TM_HOST_PBS_VARIABLES_H
#include "host/template.h"
#include "messages.h"

/* Appends those for one task. `from_pbs` is the block that PBS gave the daemon. */
void pbs_variables_add(buffer *into, slice from_pbs, wire_list slot_threads,
                       const msg_program *program, const template_values *task);

#endif
