#include "libtm/program.h"
#include "constants.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static void add_string(buffer *block, const char *string) {
    buffer_append(block, string, strlen(string) + 1);
}

buffer program_command(int argc, char *const argv[]) {
    buffer block = {0};
    for (int i = 0; i < argc && argv[i]; i++) add_string(&block, argv[i]);
    return block;
}

static bool is_variable(const char *entry) {
    return *entry != '=' && strchr(entry, '=');
}

bool program_takes(char *const envp[]) {
    for (; envp && *envp; envp++)
        if (!is_variable(*envp)) return false;
    return true;
}

/* `names` is a block, so an empty name ends it. */
static bool is_among(const char *entry, const char *names) {
    size_t size = strcspn(entry, "=");
    for (const char *name = names; *name; name += strlen(name) + 1)
        if (!strncmp(name, entry, size) && !name[size]) return true;
    return false;
}

static void add_own_environment(buffer *block) {
    const char *world = getenv("PMIX_NAMESPACE");
    bool is_rank = world && !strncmp(world, WORLD_PREFIX, strlen(WORLD_PREFIX));
    for (char **each = environ; each && *each; each++) {
        bool is_withheld =
            is_among(*each, TASK_VARIABLES) || (is_rank && is_among(*each, WORLD_VARIABLES));
        if (is_variable(*each) && !is_withheld) add_string(block, *each);
    }
}

/* umask() tells only by changing it, which other threads would notice. */
static bool read_umask(int64_t *mask) {
    static const char FIELD[] = "Umask:";
    FILE *status = fopen("/proc/self/status", "re");
    if (!status) return false;
    bool is_found = false;
    char line[256];
    while (!is_found && fgets(line, sizeof line, status))
        is_found = !strncmp(line, FIELD, sizeof FIELD - 1);
    if (is_found) *mask = strtol(line + sizeof FIELD - 1, NULL, 8);
    (void)fclose(status);
    return is_found;
}

static bool is_listed(wire_list numbers, int64_t wanted) {
    for (int64_t number; wire_next(&numbers, &TYPE_INT, &number);)
        if (number == wanted) return true;
    return false;
}

/* Without the signals. Clients such as pbsdsh block them around tm_spawn, and then send them to
 * the tasks with tm_kill. */
static bool read_own_state(msg_process_state *state, wire_items *limits,
                           const msg_job_settings *job) {
    bool is_on_login_node =
        job->propagated.present && !getenv("SLURMD_NODENAME") && !getenv("PBS_JOBID");
    for (int resource = 0; resource < RLIM_NLIMITS; resource++) {
        struct rlimit64 limit;
        if (is_on_login_node && !is_listed(job->propagated.value.limits, resource)) continue;
        if (!getrlimit64(resource, &limit))
            wire_add(limits,
                     NEW_LIMIT(resource, (int64_t)limit.rlim_cur,
                               {.present = !is_on_login_node, .value = (int64_t)limit.rlim_max}));
    }
    state->limits = wire_listed(limits);
    state->niceness.present = !is_on_login_node || job->propagated.value.niceness;
    state->niceness.value = getpriority(PRIO_PROCESS, 0);
    return read_umask(&state->umask);
}

static slice variable_templates(void) {
    static const char TEMPLATES[] = PBS_VARIABLES;
    const char *cookie = getenv("PBS_JOBCOOKIE");
    bool has_pbs_env = cookie && !strcmp(cookie, PBS_COOKIE);
    return (slice){TEMPLATES, has_pbs_env ? sizeof TEMPLATES - 1 : 0};
}

blob program_pack(slice command, char *const envp[], const msg_job_settings *job) {
    bool exports = job->exports || getenv("TM_TASK");
    buffer exported = {0}, packed = {0};
    if (!envp && exports) add_own_environment(&exported);
    for (; envp && *envp; envp++) add_string(&exported, *envp);
    char *cwd = getcwd(NULL, 0);
    msg_program program = {.argv = command,
                           .exported = buffer_slice(&exported),
                           .variable_templates = variable_templates(),
                           .cwd = slice_of(cwd ? cwd : "/nonexistent"),
                           .options = {.stdin = WIRE_NO_RANK, .gpu_runs = job->gpu_runs}};
    wire_items limits = {0};
    program.state.present = exports && read_own_state(&program.state.value, &limits, job);
    wire_encode(&packed, (wire_any){.type = &TYPE_PROGRAM, .value = &program});
    blob body = blob_copy(packed.data, packed.size);
    buffer_free(&packed);
    buffer_free(&limits.raw);
    buffer_free(&exported);
    free(cwd);
    return body;
}
