#include "sister/proxy.h"
#include "host/blocks.h"
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { EXIT_AS_SSH = 255 };

/* Where the arguments begin, if the command is "exec ssh ..." with any path to ssh; or NULL. */
static const char *after_ssh(const char *command) {
    slice rest = slice_of(command), program;
    if (!slice_skip(&rest, "exec ") || !slice_split(&rest, ' ', &program)) return NULL;
    const char *end = program.data + program.size;
    for (slice name; slice_split(&program, '/', &name);)
        if (!program.size && slice_is(name, "ssh")) return end;
    return NULL;
}

/* Under ControlPersist ssh gives us /dev/null, where a refusal would go unheard. */
static void share_parents_stderr(void) {
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/%d/fd/2", getppid());
    int fd = open(path, O_WRONLY | O_APPEND | O_NONBLOCK | O_CLOEXEC);
    if (fd >= 0) dup2(fd, STDERR_FILENO);
}

int proxy_main(const char *command) {
    const char *shell = getenv("TM_SSH_SHELL"), *arguments = after_ssh(command);
    if (!shell) shell = "/bin/sh";
    buffer line = {0};
    if (arguments) {
        share_parents_stderr();
        if (getenv("TM_SSH_ASKS_FIRST")) {
            (void)dprintf(STDERR_FILENO, "@tm-jump@%s\n", arguments);
            return EXIT_AS_SSH;
        }
        buffer_print(&line, "%.*s -oBatchMode=yes%s%c", (int)(arguments - command), command,
                     arguments, 0);
    } else {
        setenv("SHELL", shell, 1);
    }
    execlp(shell, shell, "-c", arguments ? line.data : command, NULL);
    perror(shell);
    buffer_free(&line);
    return EXIT_AS_SSH;
}
