/* The calls of tm.h: they check their arguments and make requests.
 *
 *   session.h  the connection, and carrying on after a takeover
 *   ledger.h   requests, their answers, and their events
 *   layout.h   slots and spans
 *   program.h  the body of a spawn
 *   contact.h  finding a sister
 *   helper.h   finding an allocation's job */
#include "constants.h"
#include "libtm/helper.h"
#include "libtm/program.h"
#include "libtm/session.h"
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* A sister hangs up on a frame above half of MAX_FRAME. The rest is for the call's few numbers. */
enum { LARGEST_REQUEST = MAX_FRAME / 2 - 256 };

static session current;
static bool is_initialised;

/* What every request begins with. Reading first brings news of hosts that have joined or left. */
static int prepare(bool has_good_arguments) {
    if (!is_initialised) return TM_BADINIT;
    if (!has_good_arguments) return TM_EBADENVIRONMENT;
    session_read(&current);
    return current.is_broken ? TM_ENOTCONNECTED : TM_SUCCESS;
}

static int prepare_for_task(tm_task_id tid, bool has_good_arguments) {
    int error = prepare(has_good_arguments);
    return error ? error : ledger_knows(&current.ledger, tid, NULL) ? TM_SUCCESS : TM_ENOTFOUND;
}

static bool is_room(const void *memory, int size) {
    return size == 0 || (size > 0 && memory);
}

static bool is_name(const char *name) {
    return name && strlen(name) <= MAX_PUBLISHED_BYTES;
}

static int ask(enum request_kind kind, request_outputs outputs, wire_any question, blob body,
               tm_event_t *event) {
    request *asked = ledger_add(&current.ledger, kind, 1, outputs);
    session_send(&current, asked, question, body);
    *event = asked->event;
    request_release(asked);
    return TM_SUCCESS;
}

static int ask_about_node(enum request_kind kind, request_outputs outputs, wire_any question,
                          tm_node_id node, tm_event_t *event) {
    request *asked = ledger_add(&current.ledger, kind, 1, outputs);
    asked->parts[0].node = node;
    if (layout_host_of(&current.layout, node) < 0)
        ledger_finish(&current.ledger, asked, 0, TM_ENOTFOUND, 0);
    else
        session_send(&current, asked, question, (blob){0});
    *event = asked->event;
    request_release(asked);
    return TM_SUCCESS;
}

/* The connection */

int tm_init(void *info, struct tm_roots *roots) {
    (void)info;
    if (is_initialised) return TM_BADINIT;
    const char *job = getenv("TM_JOBID");
    bool is_named = job && *job;
    if (!roots || !(is_named || helper_allocation())) return TM_EBADENVIRONMENT;
    contact sister = {0};
    int error = is_named ? contact_find(&sister, job) : helper_locate(&sister);
    if (!error) error = session_open(&current, &sister);
    if (error) return error;
    is_initialised = true;
    ledger_learn(&current.ledger, current.me, TM_ERROR_NODE);
    ledger_learn(&current.ledger, current.parent, TM_ERROR_NODE);
    *roots = (struct tm_roots){.tm_me = current.me,
                               .tm_parent = current.parent,
                               .tm_nnodes = layout_open_slots(&current.layout, NULL),
                               .tm_taskpoolid = -1};
    return TM_SUCCESS;
}

int tm_finalize(void) {
    if (!is_initialised) return TM_BADINIT;
    is_initialised = false;
    session_close(&current);
    return TM_SUCCESS;
}

int tm_poll(tm_event_t poll_event, tm_event_t *result_event, int wait, int *tm_errno) {
    if (result_event) *result_event = TM_ERROR_EVENT;
    if (!is_initialised) return TM_BADINIT;
    if (poll_event != TM_NULL_EVENT) return TM_ENOTIMPLEMENTED;
    if (!result_event || !tm_errno) return TM_EBADENVIRONMENT;
    ledger *events = &current.ledger;
    if (!ledger_has_ready(events)) {
        if (!events->unfinished) return TM_ENOTFOUND;
        (wait ? session_await_event : session_read)(&current);
    }
    if (!ledger_has_ready(events) && current.is_broken) return TM_ENOTCONNECTED;
    *result_event = ledger_has_ready(events) ? ledger_hand_out(events, tm_errno) : TM_NULL_EVENT;
    return TM_SUCCESS;
}

int tm_nodeinfo(tm_node_id **list, int *nnodes) {
    int error = prepare(list && nnodes);
    if (error) return error;
    tm_node_id *slots = calloc(current.layout.slots + 1, sizeof *slots);
    if (!slots) return TM_ESYSTEM;
    *nnodes = layout_open_slots(&current.layout, slots);
    *list = slots;
    return TM_SUCCESS;
}

/* Spawning */

static void refuse_bad_slots(request *asked, const tm_node_id where[]) {
    for (int index = 0; index < asked->size; index++) {
        asked->parts[index].node = where[index];
        int error = layout_refusal(&current.layout, where[index]);
        if (error) ledger_finish(&current.ledger, asked, index, error, 0);
    }
}

static int spawn(enum request_kind kind, int argc, char *argv[], char *envp[], int size,
                 const tm_node_id where[], tm_task_id tids[], tm_event_t events[]) {
    int error = prepare(size > 0 && size <= MAX_TASKS_PER_LAUNCH && where && tids && events &&
                        program_takes(envp));
    if (error) return error;
    if (argc < 1 || !argv || !argv[0] || !*argv[0]) return TM_ENOTFOUND;
    buffer command = program_command(argc, argv);
    blob body = program_pack(buffer_slice(&command), envp, &current.layout.settings);
    wire_items spans = layout_place(&current.layout, where, size);
    if (command.size + body.size + spans.raw.size > LARGEST_REQUEST) {
        error = TM_EBADENVIRONMENT;
    } else {
        bool is_each = kind == SPAWN_EACH;
        request *asked = ledger_add(&current.ledger, kind, size, (request_outputs){.tids = tids});
        refuse_bad_slots(asked, where);
        if (spans.count)
            session_send(&current, asked,
                         NEW_SPAWN_TASKS(.spans = wire_listed(&spans), .size = size,
                                         .command = buffer_slice(&command), .each = is_each),
                         blob_share(body));
        for (int index = 0; index < (is_each ? size : 1); index++)
            events[index] = asked->event + index;
        request_release(asked);
    }
    buffer_free(&spans.raw);
    blob_release(body);
    buffer_free(&command);
    return error;
}

int tm_spawn(int argc, char *argv[], char *envp[], tm_node_id where, tm_task_id *tid,
             tm_event_t *event) {
    return spawn(SPAWN_ONE, argc, argv, envp, 1, &where, tid, event);
}

int tm_spawn_multi(int argc, char *argv[], char *envp[], int list_size, tm_node_id where[],
                   tm_task_id tids[], tm_event_t *event) {
    return spawn(SPAWN_MULTI, argc, argv, envp, list_size, where, tids, event);
}

int tm_spawn_each(int argc, char *argv[], char *envp[], int list_size, tm_node_id where[],
                  tm_task_id tids[], tm_event_t events[]) {
    return spawn(SPAWN_EACH, argc, argv, envp, list_size, where, tids, events);
}

/* Tasks */

int tm_kill(tm_task_id tid, int sig, tm_event_t *event) {
    int error = prepare_for_task(tid, event && sig >= 0 && sig <= SIGRTMAX);
    if (error) return error;
    wire_items tasks = {0};
    wire_add_int(&tasks, tid);
    ask(ACKNOWLEDGEMENT, (request_outputs){0},
        NEW_SIGNAL_TASKS(.tasks = {true, wire_listed(&tasks)}, .number = sig,
                         .all_processes = true),
        (blob){0}, event);
    buffer_free(&tasks.raw);
    return TM_SUCCESS;
}

int tm_obit(tm_task_id tid, int *obitval, tm_event_t *event) {
    int error = prepare_for_task(tid, obitval && event);
    if (error) return error;
    wire_items tasks = {0};
    wire_add_int(&tasks, tid);
    ask(OBIT, (request_outputs){.number = obitval}, NEW_AWAIT_TASKS(.tasks = wire_listed(&tasks)),
        (blob){0}, event);
    buffer_free(&tasks.raw);
    return TM_SUCCESS;
}

int tm_atnode(tm_task_id tid, tm_node_id *node) {
    if (!is_initialised) return TM_BADINIT;
    if (!node) return TM_EBADENVIRONMENT;
    tm_node_id known;
    if (!ledger_knows(&current.ledger, tid, &known)) return TM_ENOTFOUND;
    /* Of the tasks that tm_init names, we know only the ids. */
    if (known == TM_ERROR_NODE) {
        int64_t slot;
        int error = session_ask(&current, NEW_FIND_SLOT(tid), &slot);
        if (error) return error;
        known = (tm_node_id)slot;
        ledger_learn(&current.ledger, tid, known);
    }
    *node = known;
    return TM_SUCCESS;
}

int tm_taskinfo(tm_node_id node, tm_task_id *list, int lsize, int *ntasks, tm_event_t *event) {
    int error = prepare(is_room(list, lsize) && ntasks && event);
    if (error) return error;
    request_outputs outputs = {.tids = list, .room = lsize, .number = ntasks};
    return ask_about_node(TASK_LIST, outputs, NEW_FIND_TASKS(node), node, event);
}

int tm_rescinfo(tm_node_id node, char *resource, int len, tm_event_t *event) {
    int error = prepare(is_room(resource, len) && event);
    if (error) return error;
    return ask_about_node(DESCRIPTION, (request_outputs){.bytes = resource, .room = len},
                          NEW_DESCRIBE_HOST(layout_host_of(&current.layout, node)), node, event);
}

int tm_publish(char *name, void *info, int nbytes, tm_event_t *event) {
    int error =
        prepare(is_name(name) && is_room(info, nbytes) && nbytes <= MAX_PUBLISHED_BYTES && event);
    if (error) return error;
    return ask(ACKNOWLEDGEMENT, (request_outputs){0}, NEW_PUBLISH(slice_of(name)),
               blob_copy(info, nbytes), event);
}

int tm_subscribe(tm_task_id tid, char *name, void *info, int len, int *amount, tm_event_t *event) {
    int error = prepare_for_task(tid, is_name(name) && is_room(info, len) && amount && event);
    if (error) return error;
    return ask(PUBLISHED_VALUE, (request_outputs){.bytes = info, .room = len, .number = amount},
               NEW_SUBSCRIBE(tid, slice_of(name)), (blob){0}, event);
}

static int find_for_attach(contact *sister, const char *job) {
    const char *own = getenv("TM_JOBID"), *allocation = helper_allocation();
    bool means_allocation = allocation && (!job || !strcmp(job, allocation));
    if (means_allocation && !(own && *own)) return helper_locate(sister);
    return contact_find(sister, means_allocation ? NULL : job);
}

int tm_attach(char *jobid, char *cookie, pid_t pid, tm_task_id *tid, char *host, int port) {
    (void)port;
    if (!tid || (cookie && *cookie)) return TM_EBADENVIRONMENT;
    tm_finalize();
    /* The pid would name some other process here. */
    if (host && *host && !contact_is_here(host)) return TM_ENOTFOUND;
    if (pid <= 0) return TM_ENOPROC;
    struct stat namespace;
    if (stat("/proc/self/ns/pid", &namespace)) return TM_ENOTFOUND;
    contact sister = {0};
    int error = find_for_attach(&sister, jobid && *jobid ? jobid : NULL);
    if (!error) error = session_open(&current, &sister);
    if (error) return error;
    int64_t task;
    error = session_ask(&current, NEW_ADOPT_PROCESS(pid, (int64_t) namespace.st_ino), &task);
    session_close(&current);
    if (!error) *tid = (tm_task_id)task;
    return error;
}

/* What PBS declares and never built */

static int not_implemented(void) {
    return is_initialised ? TM_ENOTIMPLEMENTED : TM_BADINIT;
}

int tm_notify(int tm_signal) {
    (void)tm_signal;
    return not_implemented();
}

int tm_alloc(char *resources, tm_event_t *event) {
    (void)resources, (void)event;
    return not_implemented();
}

int tm_dealloc(tm_node_id node, tm_event_t *event) {
    (void)node, (void)event;
    return not_implemented();
}

int tm_create_event(tm_event_t *event) {
    (void)event;
    return not_implemented();
}

int tm_destroy_event(tm_event_t *event) {
    (void)event;
    return not_implemented();
}

int tm_register(tm_whattodo_t *what, tm_event_t *event) {
    (void)what, (void)event;
    return not_implemented();
}
