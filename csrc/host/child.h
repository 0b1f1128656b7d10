/* What a new process needs between clone and exec. */
#ifndef TM_HOST_CHILD_H
#define TM_HOST_CHILD_H
#include "host/shell.h"
#include "host/task.h"

enum { CHILD_STACK = 32 << 10, CHILD_DESCRIPTORS = PMI_CHANNEL + 1, LONGEST_SHEBANG = 256 };

typedef struct child {
    const task *task;
    int fds[CHILD_DESCRIPTORS];
    int exec_pipe; /* its end of the task's */
    int offloader; /* the socket that takes a shared output file, or 0 */
    chore *appending;
    size_t watch_room; /* the loop's */
    char **argv;       /* with one spare place in front, for a shell */
    char **variables;
    const char *path; /* to search, or NULL */
    shell_line *line; /* NULL unless it runs a command line */

    /* What came of it. `stage` is one of the WIRE_AT_ constants. */
    int error, stage;
    bool fell_back;
    char interpreter[LONGEST_SHEBANG];

    _Alignas(16) char stack[];
} child;

/* Returns the pid, or -1 with errno. The child uses our memory, `self` and its task above all,
 * until it has run the program or exited. */
int child_start(child *self);

#endif
