/* `tm-sister copy` on a file system with the fault that $FAULT names. The real program is static,
 * so nothing can be preloaded into it. */
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "copy/copy.h"

static bool has_fault(const char *name) {
    return strcmp(getenv("FAULT"), name) == 0;
}

static int fail(int error) {
    errno = error;
    return -1;
}

int renameat2(int from_folder, const char *from, int to_folder, const char *to, unsigned flags) {
    if (has_fault("no rename flags") && flags) return fail(EINVAL);
    if (has_fault("no room to rename")) return fail(ENOSPC);
    if (has_fault("late folder") && flags) mkdirat(to_folder, to, 0710);
    return (int)syscall(SYS_renameat2, from_folder, from, to_folder, to, flags);
}

int linkat(int from_folder, const char *from, int to_folder, const char *to, int flags) {
    if (has_fault("no hard links")) return fail(EPERM);
    return (int)syscall(SYS_linkat, from_folder, from, to_folder, to, flags);
}

int main(int argc, char **argv) {
    return copy_main(argc - 1, argv + 1);
}
