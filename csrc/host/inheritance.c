#include "host/inheritance.h"
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#define BIT(signal) (1ULL << ((signal)-1))

/* The C library keeps two signals for itself, and its posix_spawn leaves them ignored. */
static const uint64_t NEVER_PASSED_ON = BIT(32) | BIT(33) | BIT(SIGKILL) | BIT(SIGSTOP);
static const uint64_t IGNORED_BY_PYTHON = BIT(SIGPIPE) | BIT(SIGXFSZ);
static const uint64_t CRASHES = BIT(SIGSEGV) | BIT(SIGBUS) | BIT(SIGFPE) | BIT(SIGILL) |
                                BIT(SIGABRT) | BIT(SIGTRAP) | BIT(SIGSYS);

static struct {
    uint64_t ignored, blocked;
    struct rlimit64 descriptors;
    int niceness;
} given;
static struct rlimit64 own_limits[RLIM_NLIMITS];

/* By system calls, since the C library refuses to touch its own two. */
static void set_signals_aside(void) {
    uint64_t most = ~(CRASHES | NEVER_PASSED_ON);
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &most, &given.blocked, sizeof most);
    for (int number = 1; number <= 64; number++) {
        /* A struct sigaction, which starts with the handler. */
        uintptr_t action[8] = {0}, by_default[8] = {0};
        syscall(SYS_rt_sigaction, number, NULL, action, sizeof most);
        if (action[0] != (uintptr_t)SIG_IGN) continue;
        given.ignored |= BIT(number) & ~IGNORED_BY_PYTHON;
        syscall(SYS_rt_sigaction, number, by_default, NULL, sizeof most);
    }
}

void inheritance_set_aside(void) {
    set_signals_aside();
    given.niceness = getpriority(PRIO_PROCESS, 0);
    getrlimit64(RLIMIT_NOFILE, &given.descriptors);
    setrlimit64(RLIMIT_NOFILE,
                &(struct rlimit64){given.descriptors.rlim_max, given.descriptors.rlim_max});
    for (int resource = 0; resource < RLIM_NLIMITS; resource++)
        getrlimit64(resource, &own_limits[resource]);
}

uint64_t descriptor_ceiling(void) {
    return own_limits[RLIMIT_NOFILE].rlim_cur;
}

static uint64_t signal_bits(wire_list numbers) {
    uint64_t bits = 0;
    for (int64_t number; wire_next(&numbers, &TYPE_INT, &number);)
        if (number >= 1 && number <= 64) bits |= BIT(number);
    return bits;
}

static rlim64_t least(rlim64_t a, rlim64_t b) {
    return a < b ? a : b;
}

static void plan_limits(inheritance *self, wire_list limits) {
    struct rlimit64 wanted[RLIM_NLIMITS];
    for (int resource = 0; resource < RLIM_NLIMITS; resource++)
        wanted[resource] = resource == RLIMIT_NOFILE ? given.descriptors : own_limits[resource];
    for (msg_limit limit; next_limit(&limits, &limit);)
        if (limit.resource >= 0 && limit.resource < RLIM_NLIMITS) {
            rlim64_t hard = own_limits[limit.resource].rlim_max;
            if (limit.hard.present) hard = (rlim64_t)limit.hard.value;
            wanted[limit.resource] = (struct rlimit64){least((rlim64_t)limit.soft, hard), hard};
        }
    for (int resource = 0; resource < RLIM_NLIMITS; resource++) {
        struct rlimit64 own = own_limits[resource], other = wanted[resource];
        if (own.rlim_cur == other.rlim_cur && own.rlim_max == other.rlim_max) continue;
        rlim64_t hard = least(own.rlim_max, other.rlim_max);
        self->limits[self->limit_count++] =
            (limit_change){resource, other, {least(other.rlim_cur, hard), hard}};
    }
}

void inheritance_plan(inheritance *self, const msg_process_state *state) {
    *self = (inheritance){.ignored = given.ignored, .blocked = given.blocked};
    plan_limits(self, state ? state->limits : (wire_list){0});
    if (state) {
        self->ignored = signal_bits(state->ignored_signals);
        self->blocked = signal_bits(state->blocked_signals);
        self->sets_umask = true;
        self->umask = (int)(state->umask & 0777);
        self->sets_niceness = state->niceness.present && state->niceness.value != given.niceness;
        self->niceness = (int)state->niceness.value;
    }
    self->ignored &= ~NEVER_PASSED_ON;
    self->blocked &= ~NEVER_PASSED_ON;
}
