#include "host/pbs_variables.h"
#include "host/blocks.h"
#include <string.h>

/* Whether the caller has set or removed this variable by name. */
static bool is_chosen(const msg_program *program, const char *name) {
    slice rest = program->variables;
    for (slice each; slice_split(&rest, 0, &each);)
        if (slice_skip(&each, name) && (!each.size || slice_skip(&each, "="))) return true;
    return false;
}

/* PBS sets the two alike, so where they differ the caller has set its own. */
static bool exports_own_threads(const msg_program *program) {
    slice threads = block_lookup(program->exported, "OMP_NUM_THREADS");
    if (!threads.data) return false;
    slice cpus = block_lookup(program->exported, "NCPUS");
    return !cpus.data || cpus.size != threads.size ||
           memcmp(cpus.data, threads.data, cpus.size) != 0;
}

void pbs_variables_add(buffer *into, slice from_pbs, wire_list slot_threads,
                       const msg_program *program, const template_values *task) {
    /* PBS's library reads only the last 8 digits, and they must name a task that PBS knows. */
    slice number = block_lookup(from_pbs, "PBS_TASKNUM");
    if (number.size == 8 && !is_chosen(program, "PBS_TASKNUM"))
        buffer_print(into, "PBS_TASKNUM=%X%.8s%c", (unsigned)task->task, (const char *)number.data,
                     0);

    int64_t count;
    if (!slice_to_number(block_lookup(from_pbs, "NCPUS"), &count)) return;
    for (msg_slot_threads each; next_slot_threads(&slot_threads, &each);)
        if (each.host == task->host_index && each.slot == task->slot) count = each.count;
    if (!is_chosen(program, "NCPUS")) buffer_print(into, "NCPUS=%lld%c", (long long)count, 0);
    if (!is_chosen(program, "OMP_NUM_THREADS") && !exports_own_threads(program))
        buffer_print(into, "OMP_NUM_THREADS=%lld%c", (long long)count, 0);
}
