/* A host with real processes. This file stands in for its node, and notes what it is told. */
#include "host/blocks.h"
#include "host/census.h"
#include "support.h"
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

enum { PLENTY = 1 << 30, ONE_READ = SCRATCH_SIZE };

static event_loop loop;
static host *tested;
static int64_t next_id = 1, last_id, last_order, last_answered;
static char folder[] = "/tmp/tm-tasks-XXXXXX";

/* What has been reported of the latest launch. */
static struct {
    int pid, status, stage, error, started, exited, over;
    bool fell_back, is_still_read;
    int64_t refund;
    buffer output[3];
} seen;

void __wrap_node_reply(node *self, int64_t number, wire_list answers) {
    (void)self;
    last_answered = number;
    for (wire_any answer; wire_next(&answers, &TYPE_ANSWER, &answer);) {
        seen.is_still_read = answer.type == &TYPE_STILL_READ;
        if (answer.type == &TYPE_STARTED) {
            seen.started++;
            seen.pid = (int)read_started(answer).pid;
            seen.fell_back = read_started(answer).fell_back;
        } else if (answer.type == &TYPE_NOT_STARTED) {
            seen.stage = (int)read_not_started(answer).stage;
            seen.error = (int)read_not_started(answer).error;
            seen.over++;
        }
    }
}

void __wrap_node_push(node *self, wire_any notice, blob data) {
    (void)self;
    if (notice.type == &TYPE_OUTPUT) {
        const msg_output *output = notice.value;
        buffer_append_slice(&seen.output[output->stream], blob_slice(data));
        seen.refund += output->refund;
    } else if (notice.type == &TYPE_EXITED) {
        const msg_exited *exited = notice.value;
        seen.status = (int)exited->status;
        seen.exited++;
        seen.over += exited->drained;
    } else {
        CHECK(notice.type == &TYPE_DRAINED && seen.over++ < seen.exited);
    }
}

standing __wrap_node_standing(const node *self) {
    (void)self;
    return (standing){.memory_limit = PLENTY};
}

/* Stands in for the C library's. It refuses one addition, once `watches_left` has run out. */
static int watches_left = -1;
int epoll_ctl(int epoll, int change, int fd, struct epoll_event *event) {
    if (change != EPOLL_CTL_ADD || watches_left < 0 || watches_left--)
        return (int)syscall(SYS_epoll_ctl, epoll, change, fd, event);
    errno = ENOSPC;
    return -1;
}

static void turn(void) {
    loop_turn(&loop, 0.001);
    host_reap(tested);
}
#define UNTIL(condition)                                                                           \
    while (!(condition)) turn()

static void order(wire_any what, wire_any part, slice data) {
    buffer packed = {0};
    wire_items parts = {0};
    wire_encode(&packed, what);
    if (part.type) wire_add(&parts, part);
    blob body = blob_copy(data.data, data.size);
    what = (wire_any){.type = what.type, .raw = buffer_slice(&packed)};
    host_act(tested, &(errand){++last_order, what, wire_listed(&parts), body});
    blob_release(body);
    buffer_free(&packed);
    buffer_free(&parts.raw);
}

static void spawn_many(msg_program program, int count, int64_t credit) {
    for (int stream = 0; stream < 3; stream++) buffer_free(&seen.output[stream]);
    memset(&seen, 0, sizeof seen);
    program.exported = BYTES("PATH=/nowhere:/usr/bin:/bin\0SHARED=s\0");
    buffer packed = {0};
    wire_encode(&packed, (wire_any){.type = &TYPE_PROGRAM, .value = &program});
    last_id = next_id;
    next_id += count;
    order(NEW_SPAWN(.base = last_id, .size = count, .credit = credit),
          NEW_SHARE(.count = count, .width = 1), buffer_slice(&packed));
    buffer_free(&packed);
}

#define SCRIPT(text) .argv = BYTES("sh\0-c\0" text "\0")
#define SPAWN(...) spawn_many((msg_program){__VA_ARGS__}, 1, PLENTY)
#define RUN_TASK(...)                                                                              \
    do {                                                                                           \
        SPAWN(__VA_ARGS__);                                                                        \
        UNTIL(seen.over);                                                                          \
    } while (0)
#define NO_STDIN .options.stdin = WIRE_NO_RANK

static bool printed(int stream, slice expected) {
    return same(buffer_slice(&seen.output[stream]), expected);
}

static void output_and_status_are_reported(void) {
    RUN_TASK(SCRIPT("cat; echo $SHARED $OWN $(pwd); echo oops >&2; exit 3"), NO_STDIN,
             .cwd = BYTES("/"), .variable_templates = BYTES("OWN={rank}{size}{odd}\0"));
    CHECK(seen.pid > 0 && seen.status == 3 && !seen.refund);
    CHECK(printed(WIRE_STDOUT, BYTES("s 01{odd} /\n")) && printed(WIRE_STDERR, BYTES("oops\n")));
}

static void signals_that_the_parent_holds_reach_a_task(void) {
    RUN_TASK(SCRIPT("kill -TERM $$"));
    CHECK(seen.status == 256 + SIGTERM);
    RUN_TASK(SCRIPT("kill -PIPE $$"));
    CHECK(seen.status == 256 + SIGPIPE);
}

static bool failed(int stage, int error) {
    return !seen.pid && seen.stage == stage && seen.error == error;
}

static void a_failed_start_names_its_stage(void) {
    RUN_TASK(.argv = BYTES("no-such-program\0"));
    CHECK(failed(WIRE_AT_EXEC, ENOENT));
    RUN_TASK(.argv = BYTES("/dev/null\0"));
    CHECK(failed(WIRE_AT_EXEC, EACCES));
    RUN_TASK(.argv = BYTES(""));
    CHECK(failed(WIRE_AT_SETUP, EINVAL));
    RUN_TASK(SCRIPT("pwd"), .cwd = BYTES("/dev/null/folder"), .if_cwd_missing = WIRE_CWD_ONLY);
    CHECK(failed(WIRE_AT_CHDIR, ENOTDIR));
    RUN_TASK(SCRIPT("pwd"), .options.output = BYTES("/dev/null/file"));
    CHECK(failed(WIRE_AT_OUTPUT, ENOTDIR));
}

static void a_missing_directory_may_have_a_fallback(void) {
    RUN_TASK(SCRIPT("pwd"), .cwd = BYTES("/dev/null/folder"));
    CHECK(seen.fell_back && printed(WIRE_STDOUT, BYTES("/dev\n")));
}

static void output_waits_for_credit(void) {
    enum { WINDOW = 100000 };
    spawn_many((msg_program){SCRIPT("head -c 2000000 /dev/zero")}, 1, WINDOW);
    UNTIL(seen.output[WIRE_STDOUT].size >= WINDOW);
    for (int i = 0; i < 50; i++) turn();
    CHECK(seen.output[WIRE_STDOUT].size < WINDOW + ONE_READ);
    for (; !seen.over; turn()) {
        int64_t refund = seen.refund;
        seen.refund = 0;
        task_credit(task_find(tested, last_id), refund);
    }
    CHECK(seen.output[WIRE_STDOUT].size == 2000000);
}

static void feed(slice data) {
    order(NEW_FEED(last_id), (wire_any){0}, data);
}

static void stdin_queued_before_the_start_arrives_whole(void) {
    blob data = pattern(1000000);
    SPAWN(.argv = BYTES("cat\0"));
    feed(blob_slice(data));
    feed((slice){0});
    CHECK(last_answered < last_order - 1);
    UNTIL(seen.over);
    CHECK(last_answered == last_order && printed(WIRE_STDOUT, blob_slice(data)));
    feed(BYTES("late"));
    CHECK(last_answered == last_order);

    SPAWN(.argv = BYTES("true\0"));
    feed(blob_slice(data));
    UNTIL(seen.over);
    CHECK(last_answered == last_order && seen.is_still_read);
    blob_release(data);
}

#define ASK(line) "echo " line " >&$PMI_FD; read -r answer <&$PMI_FD; echo $answer;"
#define WITH_MAPPING(text) .options.world = {true, {.mapping = text, .has_pmi1 = true}}

static void pmi_gives_only_a_mapping_that_fits_a_line(void) {
    static char long_mapping[991];
    memset(long_mapping, 'x', sizeof long_mapping);
    slice too_long = {long_mapping, sizeof long_mapping};
    RUN_TASK(SCRIPT(ASK("cmd=get key=PMI_process_mapping")), WITH_MAPPING(BYTES("(vector)")));
    CHECK(printed(WIRE_STDOUT, BYTES("cmd=get_result rc=0 value=(vector)\n")));
    RUN_TASK(SCRIPT(ASK("cmd=get key=PMI_process_mapping") ASK("cmd=get_maxes")),
             WITH_MAPPING(too_long));
    CHECK(printed(WIRE_STDOUT, BYTES("cmd=get_result rc=1 msg=key_not_found\ncmd=maxes "
                                     "kvsname_max=256 keylen_max=256 vallen_max=1024 rc=0\n")));
}

static void a_terminal_has_the_given_size(void) {
    RUN_TASK(SCRIPT("stty size"), .options.terminal = {true, {24, 80}});
    CHECK(printed(WIRE_STDOUT, BYTES("24 80\r\n")));
}

static void output_that_an_orphan_holds_open_is_cut(void) {
    SPAWN(SCRIPT("sleep 60 & echo done"));
    UNTIL(seen.exited);
    CHECK(!seen.over);
    UNTIL(seen.over);
    CHECK(printed(WIRE_STDOUT, BYTES("done\n")) && has_children());
    order(NEW_TERMINATE(0, false), (wire_any){0}, (slice){0});
    UNTIL(last_answered == last_order);
    CHECK(!has_children());
    UNTIL(!task_find(tested, last_id));
}

static int open_descriptors(void) {
    int count = 0;
    for (int fd = 0; fd < 2048; fd++) count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

static void quick_tasks_each_start_then_exit_and_leave_nothing(void) {
    enum { TASKS = 200 };
    int before = open_descriptors();
    spawn_many((msg_program){.argv = BYTES("true\0"), .options.stdin = WIRE_EVERY_RANK}, TASKS,
               PLENTY);
    UNTIL(seen.over == TASKS);
    CHECK(seen.started == TASKS && seen.exited == TASKS);
    CHECK(open_descriptors() == before && !has_children() && !tested->launches);
}

static void check_aborted(void) {
    UNTIL(seen.over && !has_children() && !tested->operations);
    const buffer *said = &seen.output[WIRE_STDERR];
    CHECK(watches_left < 0 && seen.status == 126);
    CHECK(said->size && memmem(said->data, said->size, "max_user_watches", 16));
}

static void a_task_whose_pipe_cannot_be_watched_fails(void) {
    blob data = pattern(1000000);
    /* Its stdin, stdout and stderr; a slow start comes before them. */
    for (int refused = 0; refused < 3; refused++) {
        watches_left = refused;
        SPAWN(SCRIPT("setsid sleep 100 & wait"));
        feed(blob_slice(data));
        check_aborted();
    }
    blob_release(data);
    watches_left = 0;
    SPAWN(SCRIPT("sleep 100"), .options.terminal = {true, {24, 80}});
    check_aborted();

    char fifo[sizeof folder + 8];
    (void)snprintf(fifo, sizeof fifo, "%s.fifo", folder);
    CHECK(!mkfifo(fifo, 0600));
    watches_left = 0;
    SPAWN(SCRIPT("true"), .options.output = slice_of(fifo), .options.output_is_own = true);
    check_aborted();
    CHECK(!unlink(fifo));
}

static void only_the_very_process_is_signalled(void) {
    SPAWN(.argv = BYTES("sleep\00060\0"));
    UNTIL(seen.pid);
    process self;
    buffer found = {0};
    CHECK(process_read(getpid(), &self));
    descendants_of(&self, &found);
    CHECK(COUNT_OF(member, found) == 1);
    member child = *(member *)found.data, namesake = child;
    self.start++;
    namesake.process.start++;
    descendants_of(&self, &found);
    CHECK(child.process.pid == seen.pid && COUNT_OF(member, found) == 1);
    /* Signal 0 delivers nothing, so a broken guard does no harm here. */
    CHECK(member_signal(&(member){.process.pid = 0}, 0, false) == EINVAL);
    CHECK(member_signal(&(member){.process.pid = -1}, 0, false) == EINVAL);
    CHECK(member_signal(&(member){.process = self}, 0, false) == EINVAL);
    CHECK(member_signal(&namesake, SIGKILL, true) == ESRCH);
    CHECK(member_signal(&namesake, SIGKILL, false) == ESRCH);
    CHECK(member_signal(&child, SIGUSR1, true) == 0);
    UNTIL(seen.over);
    CHECK(seen.status == 256 + SIGUSR1 && member_signal(&child, 0, false) == ESRCH);
    buffer_free(&found);
}

static void later_variables_replace_or_remove_earlier_ones(void) {
    char **merged = block_variables(BYTES("A=1\0AB=2\0GONE=3\0BACK=4\0BACK\0"),
                                    BYTES("GONE\0A=x=y\0NEVER\0BACK=\0"));
    CHECK(!strcmp(merged[0], "A=x=y") && !strcmp(merged[1], "AB=2"));
    CHECK(!strcmp(merged[2], "BACK=") && !merged[3]);
    free(merged);
}

static void a_large_environment_keeps_each_name_once(void) {
    enum { NAMES = 1000 };
    buffer text = {0};
    for (int i = 0; i < 2 * NAMES; i++) buffer_print(&text, "V%d=%d%c", i % NAMES, i, 0);
    char **merged = block_variables(buffer_slice(&text), (slice){0});
    for (int i = 0; i < NAMES; i++) CHECK(atoi(strchr(merged[i], '=') + 1) == NAMES + i);
    CHECK(!merged[NAMES]);
    free(merged);
    buffer_free(&text);
}

static void set_up(void) {
    static const msg_host_settings settings = {.added = {"HOME=/dev", sizeof "HOME=/dev"}};
    /* Whoever runs the tests may ignore it. And the alarm must still get through. */
    signal(SIGTERM, SIG_DFL);
    inheritance_set_aside();
    sigset_t alarms;
    sigemptyset(&alarms);
    sigaddset(&alarms, SIGALRM);
    sigprocmask(SIG_UNBLOCK, &alarms, NULL);
    int null;
    while ((null = open("/dev/null", O_RDWR | O_CLOEXEC)) < PMI_CHANNEL) continue;
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    CHECK(loop_open(&loop) && mkdtemp(folder));
    tested = host_new(&loop, NULL, "job", folder, null);
    host_configure(tested, 0, &settings);
}

int main(void) {
    set_up();
    RUN(output_and_status_are_reported);
    RUN(signals_that_the_parent_holds_reach_a_task);
    RUN(a_failed_start_names_its_stage);
    RUN(a_missing_directory_may_have_a_fallback);
    RUN(output_waits_for_credit);
    RUN(stdin_queued_before_the_start_arrives_whole);
    RUN(pmi_gives_only_a_mapping_that_fits_a_line);
    RUN(a_terminal_has_the_given_size);
    RUN(output_that_an_orphan_holds_open_is_cut);
    RUN(quick_tasks_each_start_then_exit_and_leave_nothing);
    RUN(a_task_whose_pipe_cannot_be_watched_fails);
    RUN(only_the_very_process_is_signalled);
    RUN(later_variables_replace_or_remove_earlier_ones);
    RUN(a_large_environment_keeps_each_name_once);
    CHECK(!chdir(folder) && !unlink("job") && !chdir("/") && !rmdir(folder));
}
