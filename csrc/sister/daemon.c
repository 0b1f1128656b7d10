#include "sister/daemon.h"
#include "host/descent.h"
#include "sister/folder.h"
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

/* How long last words may take to leave. */
static const double FAREWELL = 2;

bool daemon_frees_stdio(const boot *boot) {
    return boot->links_on_stdio || boot->count;
}

/* Signals */

static void hear_signal(sister *self, int number) {
    if (self->is_signalled) return;
    if (number == SIGTERM) host_note_term(self->host);
    bool heeds_term = !self->settings || self->settings->grace_after_term.present;
    if (getppid() != self->keeper) {
        self->is_signalled = true;
    } else if (number == SIGTERM && heeds_term) {
        self->is_signalled = true;
        self->signal = number;
    } else if (number == SIGTERM) {
        node_push(self->node, NEW_SENT_TERM(0), (blob){0});
    }
    /* At once, since a task that arrives in this turn would start only to be ended. */
    if (self->is_signalled) host_refuse_spawns(self->host);
    if (self->is_signalled && self->settings) node_push(self->node, NEW_PARTING(0), (blob){0});
}

/* The scheduler's daemon has made our session. What others send has not reached the tasks. If it
 * has been restarted since, it is known only by being root. */
static bool is_from_scheduler(const sister *self, const struct signalfd_siginfo *heard) {
    int sender = (int)heard->ssi_pid;
    process leader;
    if (!self->boot->keeps_session || sender == self->keeper) return false;
    return !heard->ssi_uid || (process_read(getsid(0), &leader) && leader.ppid == sender);
}

static void signals_ready(watch *owner, uint32_t events) {
    (void)events;
    sister *self = OWNER_OF(owner, sister, signals);
    struct signalfd_siginfo signals[4];
    ssize_t count = read(owner->fd, signals, sizeof signals) / (ssize_t)sizeof *signals;
    bool has_exits = false;
    for (ssize_t i = 0; i < count; i++) {
        int number = (int)signals[i].ssi_signo;
        has_exits |= number == SIGCHLD;
        if (number == SIGCHLD) continue;
        if (is_from_scheduler(self, &signals[i])) host_note_scheduler_signal(self->host, number);
        hear_signal(self, number);
    }
    if (has_exits) host_reap(self->host); /* Last, since a TERM may explain them. */
}

static bool watch_signals(sister *self) {
    sigset_t all;
    sigfillset(&all);
    int fd = signalfd(-1, &all, SFD_CLOEXEC | SFD_NONBLOCK);
    if (fd < 0) return false;
    watch_open(&self->net.loop, &self->signals, fd, signals_ready);
    return watch_want(&self->net.loop, &self->signals, EPOLLIN);
}

/* The start */

static bool listen_on(sister *self, int fd, bool tls) {
    return fd >= 0 && net_listen(&self->net, fd, tls);
}

/* Returns what failed, with errno; or NULL. */
static const char *start(sister *self, const char *folder, int null, buffer *addresses) {
    const boot *boot = self->boot;
    if (!world_open(self) || !watch_signals(self)) return "cannot make an event loop";
    self->host = host_new(&self->net.loop, self->node, boot->job, folder, null);
    if (boot->keeps_session) host_keep_session(self->host, boot->attach_line);
    if (!listen_on(self, tcp_listen(boot->listen, boot->first_port, boot->last_port, addresses),
                   true))
        return "cannot listen on a TCP port";
    if (!listen_on(self, folder_listen(folder), false)) return "cannot make a Unix socket";
    return NULL;
}

/* After the answer, since it makes stdout non-blocking. */
static bool link_on_stdio(sister *self) {
    int input = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
    int output = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
    if (input >= 0 && output >= 0) self->login = net_accept_on(&self->net, input, output);
    return self->login != 0;
}

/* Until it has joined, the end of its login is all that tells a sister that it is not wanted. */
static void heed_hangup(sister *self) {
    if (!self->login || self->settings || link_exists(&self->net, self->login)) return;
    self->is_signalled = true;
    self->signal = SIGHUP;
}

static bool enrol(sister *self, const char *folder, int null) {
    buffer addresses = {0};
    const char *failure = start(self, folder, null, &addresses);
    if (failure)
        boot_say_failure(self->boot, failure, errno);
    else
        boot_say_answer(self->boot, buffer_slice(&addresses));
    buffer_free(&addresses);
    if (failure) return false;
    if (self->boot->links_on_stdio && !link_on_stdio(self))
        perror("tm-sister: cannot have a link on stdin and stdout");
    if (daemon_frees_stdio(self->boot)) {
        dup2(null, STDIN_FILENO);
        dup2(null, STDOUT_FILENO);
    }
    /* While the answer is on its way. */
    if (net_prepare_tls()) return true;
    (void)fputs("tm-sister: OpenSSL does not offer TLS 1.3 with AES-128-GCM\n", stderr);
    return false;
}

/* The end */

static void turn(sister *self, double longest) {
    loop_turn(&self->net.loop, longest);
    clients_tend(&self->clients);
    host_tend(self->host);
    node_flush(self->node);
    net_flush(&self->net);
}

static void note_shut_down(void *context) {
    ((sister *)context)->has_shut_down = true;
}

static double grace_for_tasks(const sister *self) {
    if (!self->settings || (self->node_has_left && self->departure == JOB_ENDED)) return 0;
    return self->signal ? self->settings->grace_after_term.value : self->settings->grace_when_alone;
}

static void end_tasks(sister *self) {
    if (self->node_has_left && self->departure != JOB_ENDED) clients_close_all(&self->clients);
    /* A second TERM would cut short what their handlers have started. */
    bool were_warned = self->signal && self->settings && self->settings->term_reaches_tasks;
    host_shut_down(self->host, grace_for_tasks(self), !were_warned, note_shut_down, self);
    while (!self->has_shut_down) turn(self, INFINITY);
    self->notes->leaves_processes = has_children();
    self->notes->has_cleaned_up = true;
}

/* Only mother superior's word shows that she has heard all that came before the Leaving. Our parent
 * may have been sent TERM too, so she gets as long as it takes to find us another. */
static void await_dismissal(sister *self) {
    double deadline = monotonic() + self->settings->patience_for_parent;
    bool has_told = false;
    while (!self->node_has_left && monotonic() < deadline) {
        bool tells = !has_told && !host_has_spooled(self->host);
        if (tells) node_push(self->node, NEW_LEAVING(self->signal), (blob){0});
        has_told |= tells;
        turn(self, tells ? 0 : deadline - monotonic());
    }
}

static void say_last_words(sister *self) {
    if (self->settings) await_dismissal(self);
    double deadline = monotonic() + FAREWELL;
    while (net_has_unsent(&self->net) && monotonic() < deadline) turn(self, 0.01);
}

static int explain_exit(const sister *self) {
    if (self->node_has_left && self->departure == JOB_ENDED) return 0;
    if (self->node_has_left && self->departure == DISMISSED && !self->reason.size) return 0;
    /* Whoever started it has called it off. */
    if (self->signal && !self->settings) return EXIT_JOB_LOST;
    slice why = buffer_slice(&self->reason);
    if (self->is_signalled)
        why = slice_of(self->signal ? "it was sent SIGTERM" : "its keeper was killed");
    else if (self->departure == NEVER_LINKED)
        why = slice_of("nobody linked to it in time");
    else if (self->departure == MOTHER_LOST)
        why = slice_of("it lost mother superior");
    (void)dprintf(STDERR_FILENO, "tm: sister %s of job %s: %.*s%s\n", self->boot->label,
                  self->boot->job, (int)why.size, why.size ? why.data : "",
                  self->node_has_left ? "" : ", and its last output may not have arrived");
    return EXIT_JOB_LOST;
}

int daemon_run(const boot *boot, const char *folder, keeper_notes *notes, int keeper, int null) {
    static sister the_sister;
    sister *self = &the_sister;
    self->boot = boot;
    self->notes = notes;
    self->keeper = keeper;
    if (boot->keeps_session)
        setpgid(0, 0);
    else
        setsid();
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_PDEATHSIG, SIGHUP);
    if (!enrol(self, folder, null)) return EXIT_NOT_STARTED;
    hear_signal(self, 0); /* The keeper may have died before the kernel was asked to tell. */
    while (!self->node_has_left && !self->is_signalled) {
        turn(self, INFINITY);
        heed_hangup(self);
    }
    end_tasks(self);
    folder_remove(folder);
    notes->has_folder = false;
    say_last_words(self);
    host_remove_unused_folder(self->host);
    return explain_exit(self);
}
