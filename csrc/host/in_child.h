/* For code that runs between clone and exec, and so may not call the C library: see child.c. */
#ifndef TM_HOST_IN_CHILD_H
#define TM_HOST_IN_CHILD_H
#include <errno.h>
#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The sanitizers keep per-thread state, and know nothing of this stack. */
#define UNSANITIZED __attribute__((no_sanitize("address", "undefined")))
#define IN_CHILD UNSANITIZED static

/* Returns the result, or the negated errno. */
#if defined(__x86_64__)
enum { WAIT_FOR_EXEC = 0 };
IN_CHILD long kernel(long number, long a, long b, long c, long d) {
    register long fourth __asm__("r10") = d;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(fourth)
                     : "rcx", "r11", "memory");
    return number;
}
#elif defined(__aarch64__)
enum { WAIT_FOR_EXEC = 0 };
IN_CHILD long kernel(long number, long a, long b, long c, long d) {
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b;
    register long x2 __asm__("x2") = c, x3 __asm__("x3") = d;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3) : "memory");
    return x0;
}
#else
/* The C library sets errno, which is safe only while we stand still. */
enum { WAIT_FOR_EXEC = CLONE_VFORK };
IN_CHILD long kernel(long number, long a, long b, long c, long d) {
    long result = syscall(number, a, b, c, d);
    return result < 0 ? -errno : result;
}
#endif

#define CALL(name, a, b, c, d) kernel(SYS_##name, (long)(a), (long)(b), (long)(c), (long)(d))

/* The same on every architecture that we run on, and missing from the headers of old systems. */
#ifndef SYS_close_range
#define SYS_close_range 436
#endif

/* From `first` to before `end`. Kernels before 5.9 need a call for each, up to the loop's `room`.
 */
IN_CHILD inline void close_descriptors(int first, int end, size_t room) {
    if (first >= end || !CALL(close_range, first, end - 1, 0, 0)) return;
    for (int fd = first; fd < end && (size_t)fd < room; fd++) CALL(close, fd, 0, 0, 0);
}

/* Writes the next folder of `*path` and then `name`. Returns false if they do not fit. */
IN_CHILD inline bool join(char *file, const char **path, const char *name) {
    char *at = file, *end = file + PATH_MAX;
    for (; **path && **path != ':'; ++*path)
        if (at < end) *at++ = **path;
    if (at > file && at < end && at[-1] != '/') *at++ = '/';
    while (at < end)
        if (!(*at++ = *name++)) return true;
    return false;
}

#endif
