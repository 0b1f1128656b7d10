#include "mock_host.h"
#include "host/child.h"
#include "pmix/letters.h"
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>

/* Above the kernel's greatest pid. The outsider is no descendant, and has a pid that inputs name.
 */
enum { FIRST_PID = 5000000, OUTSIDER = 7, MOST_PROCESSES = 24, MOST_ORDERS = 1 << 14 };

typedef struct {
    int pid, parent, session, status, fds[CHILD_DESCRIPTORS];
    char state; /* as /proc has it, or 0 once it is gone */
    bool is_stubborn;
} mock_process;

host *mock_host;
int mock_helper = -1;

static slice *choices; /* NULL between inputs, when libFuzzer needs the real calls */
static event_loop loop;
static double now = 1000;
static char folder[] = "scratch-XXXXXX";
static mock_process processes[MOST_PROCESSES];
static enum { MUST_ANSWER, MAY_ANSWER, ANSWERED } orders[MOST_ORDERS];
static int process_count, order_count, open_answers;
static standing place;

/* The node */

static void note_answer(int64_t number) {
    CHECK(number >= 1 && number <= order_count && orders[number] != ANSWERED);
    open_answers -= orders[number] == MUST_ANSWER;
    orders[number] = ANSWERED;
}

void __wrap_node_reply(node *self, int64_t number, wire_list given) {
    (void)self;
    note_answer(number);
    for (size_t left = given.count; left--;) CHECK(wire_next(&given, &TYPE_ANSWER, &(wire_any){0}));
}

void __wrap_node_push(node *self, wire_any notice, blob data) {
    (void)self, (void)data;
    buffer packed = {0};
    wire_encode(&packed, notice);
    CHECK(wire_decode(buffer_slice(&packed), &TYPE_NOTICE, &notice));
    if (notice.type == &TYPE_LATE_ANSWER) note_answer(read_late_answer(notice).number);
    buffer_free(&packed);
}

void __wrap_node_push_quietly(node *self, wire_any notice, blob data) {
    __wrap_node_push(self, notice, data);
}

standing __wrap_node_standing(const node *self) {
    (void)self;
    return place;
}

/* Processes */

#define EACH_PROCESS(each)                                                                         \
    for (mock_process *each = processes; each < processes + process_count; each++)

static bool is_alive(const mock_process *each) {
    return each->state && each->state != 'Z';
}

static mock_process *add_process(int parent, int session) {
    if (process_count == MOST_PROCESSES) return NULL;
    int pid = FIRST_PID + process_count;
    processes[process_count] = (mock_process){
        pid, parent, session ? session : pid, 0, {-1, -1, -1, -1}, 'S', choose(choices) % 4 == 3};
    return &processes[process_count++];
}

static void end_process(mock_process *self, int status) {
    self->state = self->parent == getpid() ? 'Z' : 0;
    self->status = status;
    for (int which = 0; which < CHILD_DESCRIPTORS; which++)
        if (self->fds[which] >= 0) close(self->fds[which]);
    EACH_PROCESS(other) {
        if (other->parent == self->pid) other->parent = getpid();
    }
}

int __wrap_child_start(child *self) {
    mock_process *made = add_process(getpid(), 0);
    errno = EAGAIN;
    if (!made) return -1;
    unsigned fate = choose(choices);
    if (fate >= 240) {
        self->stage = (int)fate % (WIRE_AT_INTERPRETER + 1);
        self->error = ENOENT;
        end_process(made, W_EXITCODE(127, 0));
        return made->pid;
    }
    if (self->task->appender) self->appending->fd = memfd_create("output", 0);
    for (int which = 0; which < CHILD_DESCRIPTORS; which++) {
        made->fds[which] = dup(self->fds[which]);
        fcntl(made->fds[which], F_SETFL, O_NONBLOCK);
    }
    return made->pid;
}

int __wrap_posix_spawn_file_actions_adddup2(void *files, int fd, int target) {
    (void)files;
    if (target != SISTER_SOCKET) return 0;
    if (mock_helper >= 0) close(mock_helper);
    mock_helper = dup(fd);
    return 0;
}

int __wrap_posix_spawn(int *pid) {
    const mock_process *made = add_process(getpid(), 0);
    if (made) *pid = made->pid;
    return made ? 0 : EAGAIN;
}

int __wrap_kill(int target, int signal) {
    CHECK(abs(target) >= FIRST_PID || target == OUTSIDER);
    bool is_found = false;
    EACH_PROCESS(each) {
        if (!each->state || (each->pid != target && each->session != -target)) continue;
        is_found = true;
        if (!signal || !is_alive(each)) continue;
        if (signal == SIGSTOP || signal == SIGCONT)
            each->state = signal == SIGSTOP ? 'T' : 'S';
        else if (signal == SIGKILL || (signal != SIGTSTP && !each->is_stubborn))
            end_process(each, signal);
    }
    errno = ESRCH;
    return is_found ? 0 : -1;
}

static int look_for_children(void) {
    EACH_PROCESS(each) {
        if (each->state && each->parent == getpid()) return 0;
    }
    errno = ECHILD;
    return -1;
}

int __wrap_waitid(int kind, int wanted, siginfo_t *exited, int options) {
    (void)kind, (void)wanted, (void)options;
    EACH_PROCESS(each) {
        if (each->state != 'Z') continue;
        exited->si_pid = each->pid;
        return 0;
    }
    return look_for_children();
}

int __wrap_wait4(int wanted, int *status, int options, struct rusage *usage) {
    (void)wanted, (void)options;
    EACH_PROCESS(each) {
        if (each->state != 'Z') continue;
        each->state = 0;
        *status = each->status;
        *usage = (struct rusage){0};
        return each->pid;
    }
    return look_for_children();
}

/* Files */

static bool describe(const char *path, buffer *text) {
    int pid, at = 0;
    if (sscanf(path, "/proc/%d/%n", &pid, &at) != 1 || !at) return false;
    const mock_process *found = NULL;
    EACH_PROCESS(each) {
        if (each->state && each->pid == pid) found = each;
        if (each->state && each->parent == pid && strstr(path, "/children"))
            buffer_print(text, "%d ", each->pid);
    }
    if (!found) return pid == getpid();
    if (!strcmp(path + at, "stat"))
        buffer_print(text, "%d (mock) %c %d %d %d 0 0 0 0 0 0 0 0 0 0 0 0 0 1 0 1\n", pid,
                     found->state, found->parent, found->session, found->session);
    else if (!strstr(path, "/children"))
        buffer_print(text, "Uid:\t%d\nTgid:\t%d\n", getuid(), pid);
    return true;
}

static int refuse(void) {
    errno = ENOENT;
    return -1;
}

int __real_open(const char *path, int flags, int mode);
int __wrap_open(const char *path, int flags, int mode) {
    if (!choices) return __real_open(path, flags, mode);
    /* Whatever is written goes to memory. */
    buffer text = {0};
    int fd = flags & O_CREAT || describe(path, &text) ? memfd_create("mock", 0) : refuse();
    if (fd >= 0 && text.size) CHECK(pwrite(fd, text.data, text.size, 0) == (ssize_t)text.size);
    buffer_free(&text);
    return fd;
}

/* The host is to look for children in /proc/PID/task, and for nothing else. */
int __wrap_access(const char *path) {
    return strcmp(path, "/proc/thread-self/children") ? refuse() : 0;
}

void __wrap_folder_check(void) {}

/* Every file that a task has written is there, and has no earlier attempts. */
int __wrap_fstatat(int at, const char *path, struct stat *found) {
    (void)at;
    *found = (struct stat){.st_mode = S_IFREG};
    return strstr(path, ".attempt") ? refuse() : 0;
}

int __wrap_openat(void) {
    return memfd_create("mock", 0);
}

#define REFUSED(name)                                                                              \
    int __wrap_##name(void) {                                                                      \
        return refuse();                                                                           \
    }
REFUSED(renameat)
REFUSED(execvp)

/* With these go pidfds, and the deputy's clone. */
long __wrap_syscall(void) {
    errno = ENOSYS;
    return -1;
}

/* Chores are done without threads, so that an input repeats. */

static buffer chores;

int __wrap_offload_socket(void) {
    return 0;
}

void __wrap_offload(offloader *self, chore *added) {
    (void)self;
    buffer_append(&chores, (void *)&added, sizeof(chore *));
}

static void do_chores(void) {
    while (chores.size) {
        chore *next = *(chore **)chores.data;
        buffer_remove(&chores, chores.data, sizeof(chore *));
        next->work(next);
        next->done(next);
    }
}

/* Time */

int __real_clock_gettime(clockid_t clock, struct timespec *time);
int __wrap_clock_gettime(clockid_t clock, struct timespec *time) {
    if (!choices) return __real_clock_gettime(clock, time);
    *time = (struct timespec){(time_t)now, (long)((now - (double)(time_t)now) * 1e9)};
    return 0;
}

void mock_pass(double seconds) {
    now += seconds;
    loop_turn(&loop, 0);
    do_chores();
    host_reap(mock_host);
    host_tend(mock_host);
}

/* The fuzzers' side */

void mock_order(wire_any what, wire_list parts, slice data) {
    buffer packed = {0};
    wire_encode(&packed, what);
    blob body = blob_copy(data.data, data.size);
    CHECK(wire_decode(buffer_slice(&packed), &TYPE_ORDER, &what) && order_count + 1 < MOST_ORDERS);
    /* A new mother superior's Fence takes the place of the last one's. */
    orders[++order_count] = what.type == &TYPE_FENCE ? MAY_ANSWER : MUST_ANSWER;
    open_answers += orders[order_count] == MUST_ANSWER;
    host_act(mock_host, &(errand){order_count, what, parts, body});
    blob_release(body);
    buffer_free(&packed);
}

void mock_event(void) {
    static const char *const WORDS[] = {"line\n", "no end", "cmd=init\n", "cmd=barrier_in\n",
                                        "cmd=abort\n"};
    static char flood[20000];
    unsigned event = choose(choices) % 8, detail = choose(choices);
    mock_process *self = &processes[choose(choices) % process_count];
    if (event == 7 && mock_host->settings->orphan_timeout) {
        place.is_orphaned = !place.is_orphaned;
        place.term += place.is_orphaned ? 0 : WIRE_TERM_STEP;
    }
    if (!is_alive(self)) return;
    slice text = event == 3 ? (slice){flood, sizeof flood} : slice_of(WORDS[detail / 3 % 5]);
    if (event <= 3) (void)!write(self->fds[1 + detail % 3], text.data, text.size);
    if (event == 4) (void)!read(self->fds[0], flood, sizeof flood);
    if (event == 5) end_process(self, W_EXITCODE(detail % 2, 0));
    if (event == 6) add_process(self->pid, detail % 2 ? self->session : 0);
}

static void remove_folder(void) {
    rmdir(folder);
}

static void set_up(void) {
    inheritance_set_aside();
    /* That has blocked libFuzzer's signals. */
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGPIPE, SIG_IGN);
    int null;
    while ((null = open("/dev/null", O_RDWR)) < PMI_CHANNEL) continue;
    CHECK(mkdtemp(folder) && !atexit(remove_folder));
    choices = &(slice){0};
    CHECK(loop_open(&loop));
    mock_host = host_new(&loop, NULL, "job", folder, null);
}

void mock_begin(slice *input, bool is_kept) {
    static wire_items names;
    static msg_host_settings settings;
    settings.orphan_timeout = is_kept ? 1e6 : 0;
    if (!mock_host) {
        set_up();
        wire_add(&names, NEW_NAME_RUN(BYTES("node"), 0, 1, {0}, 4, 2));
        settings.names = wire_listed(&names);
        settings.added = BYTES("HOME=/home\0CUDA_VISIBLE_DEVICES=0,1,2,3\0");
        settings.deputy = BYTES("deputy\0");
        host_configure(mock_host, 1, &settings);
    }
    choices = input;
    place = (standing){.term = WIRE_TERM_STEP, .memory_limit = 1 << 20};
    order_count = process_count = 0;
    add_process(1, 0)->pid = OUTSIDER;
}

void mock_end(void) {
    place.is_orphaned = false;
    mock_order(NEW_FINISH(0, true, false), (wire_list){0}, (slice){0});
    const host *self = mock_host;
    for (int turns = 0;
         open_answers || self->launches || self->adopted.size || !look_for_children();) {
        CHECK(turns++ < 1000);
        EACH_PROCESS(each) {
            if (turns > 3 && is_alive(each)) end_process(each, SIGKILL);
        }
        /* The loop takes one long jump for time in which it stood still. */
        double until_due = loop_due(&loop) - now;
        mock_pass(turns > 50 && until_due > 0.2 && until_due < 1e6 ? until_due : 0.2);
    }
    for (int turns = 0; turns < 3; turns++) mock_pass(0.2);
    CHECK(!self->operations);
    for (int bucket = 0; bucket < BUCKETS; bucket++) CHECK(!self->by_id[bucket]);
    buffer_free(&mock_host->spared);
    if (mock_helper >= 0) close(mock_helper);
    mock_helper = -1;
    choices = NULL;
}
