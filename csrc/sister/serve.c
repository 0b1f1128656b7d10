#include "sister/serve.h"
#include "host/blocks.h"
#include "host/inheritance.h"
#include "sister/local.h"
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <openssl/ssl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Fills 0 to 3, so that no pipe gets a number that tasks are given. Returns /dev/null, or -1. */
static int fill_low_descriptors(void) {
    int null;
    while ((null = open("/dev/null", O_RDWR)) >= 0 && null <= STDERR_FILENO) continue;
    return null;
}

/* The launcher's descriptors are not for tasks. Returns false with errno. */
static bool hide_descriptors(void) {
    DIR *all = opendir("/proc/self/fd");
    if (!all) return false;
    int64_t fd;
    for (struct dirent *entry; (entry = readdir(all));)
        if (slice_to_number(slice_of(entry->d_name), &fd) && fd > STDERR_FILENO)
            fcntl((int)fd, F_SETFD, FD_CLOEXEC);
    closedir(all);
    return true;
}

/* With another namespace's /proc, the pids that we would signal are other processes'. */
static bool proc_is_ours(void) {
    char name[16];
    ssize_t size = readlink("/proc/self", name, sizeof name);
    int64_t pid;
    return size > 0 && slice_to_number((slice){name, size}, &pid) && pid == getpid();
}

static int fail(boot *boot, const char *what, int error) {
    if (!boot->count) boot_say_failure(boot, what, error);
    for (int index = 0; index < boot->count; index++) {
        boot_number_label(boot, index);
        boot_say_failure(boot, what, error);
    }
    return EXIT_NOT_STARTED;
}

int serve_main(int argc, char **argv) {
    static boot boot;
    const char *fault = boot_parse(&boot, argc, argv);
    if (fault) {
        (void)fprintf(stderr, "tm-sister %s: %s\n", argv[0], fault);
        return EXIT_USAGE;
    }
    if (boot.label_variable) {
        const char *label = getenv(boot.label_variable);
        if (!label || !boot_is_label(label))
            return fail(&boot, "the variable of --label-from does not hold a label", 0);
        boot.label = label;
    }
    if (boot.label) boot_set_label(&boot, boot.label);
    int null = fill_low_descriptors();
    if (null < 0) return fail(&boot, "cannot open /dev/null", errno);
    fault = boot_take_key(&boot);
    if (fault) return fail(&boot, fault, 0);
    inheritance_set_aside();
    if (!proc_is_ours()) return fail(&boot, "/proc is not mounted for this PID namespace", 0);
    if (!hide_descriptors()) return fail(&boot, "cannot read /proc/self/fd", errno);
    if (!keeper_leave_strangers(&boot, null)) return fail(&boot, "cannot start a process", errno);
    keeper_notes *notes = keeper_notes_new(boot.count ? boot.count : 1);
    if (!notes) return fail(&boot, "cannot map memory", errno);
    keep_freed_memory();
    /* A host's configuration could ask for modules, which a static program cannot load. */
    OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT |
                            OPENSSL_INIT_NO_LOAD_CRYPTO_STRINGS | OPENSSL_INIT_NO_ADD_ALL_CIPHERS |
                            OPENSSL_INIT_NO_ADD_ALL_DIGESTS,
                        NULL);
    return boot.count ? local_run(&boot, notes, null) : keeper_run(&boot, notes, null);
}
