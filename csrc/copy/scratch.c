#include "copy/scratch.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "copy/identity.h"

/* After the prefix, in hexadecimal: the pid's scope, the pid, and a serial number. */
#define PREFIX ".tm-copy-"
enum { PREFIX_LENGTH = sizeof PREFIX - 1, SCOPE_DIGITS = 24, PID_DIGITS = 8, SERIAL_DIGITS = 8 };
#define OTHERS_RIGHTS (S_IRWXG | S_IRWXO)

/* Processes have the same scope if a pid means the same to them: the same run of the same kernel,
 * and the same PID namespace. All zeros if that is unknown. */
static const char *pid_scope(void) {
    static char scope[SCOPE_DIGITS + 1];
    if (*scope) return scope;
    memset(scope, '0', SCOPE_DIGITS);
    const char *boot = boot_id();
    struct stat namespace;
    if (strlen(boot) == 36 && stat("/proc/self/ns/pid", &namespace) == 0)
        (void)snprintf(scope, sizeof scope, "%.4s%.12s%08" PRIx32, boot, boot + 24,
                       (uint32_t) namespace.st_ino);
    return scope;
}

static uint32_t next_serial(void) {
    /* It starts from the clock, since a dead process may have had our pid. */
    static uint32_t serial;
    struct timespec now;
    if (!serial && clock_gettime(CLOCK_REALTIME, &now) == 0) serial = (uint32_t)now.tv_nsec;
    return ++serial;
}

static place *new_item(place *scratch) {
    char name[NAME_MAX];
    (void)snprintf(name, sizeof name, "%s-%" PRIx32, scratch->name, next_serial());
    return place_child(scratch, name);
}

bool is_scratch_name(const char *name) {
    size_t digits = SCOPE_DIGITS + PID_DIGITS + SERIAL_DIGITS;
    return strncmp(name, PREFIX, PREFIX_LENGTH) == 0 && strlen(name) == PREFIX_LENGTH + digits &&
           strspn(name + PREFIX_LENGTH, "0123456789abcdef") == digits;
}

static bool has_dead_maker(const char *name) {
    const char *scope = pid_scope();
    if (!is_scratch_name(name) || strspn(scope, "0") == SCOPE_DIGITS ||
        strncmp(name + PREFIX_LENGTH, scope, SCOPE_DIGITS) != 0)
        return false;
    char digits[PID_DIGITS + 1] = "";
    memcpy(digits, name + PREFIX_LENGTH + SCOPE_DIGITS, PID_DIGITS);
    pid_t maker = (pid_t)strtoul(digits, NULL, 16);
    return maker > 0 && kill(maker, 0) < 0 && errno == ESRCH;
}

/* Visits the entries of a folder whose names start with `prefix`. */
static void visit_entries(place *folder, const char *prefix, void (*visit)(place *entry)) {
    struct dirent **entries = NULL;
    int count = place_list(folder, &entries);
    for (int index = 0; index < count; index++) {
        if (strncmp(entries[index]->d_name, prefix, strlen(prefix)) == 0) {
            place *entry = place_child(folder, entries[index]->d_name);
            visit(entry);
            place_destroy(entry);
        }
        free(entries[index]);
    }
    free(entries);
}

void scratch_remove(place *item) {
    struct stat status;
    if (place_unlink(item, 0) || !place_stat(item, &status) || !S_ISDIR(status.st_mode)) return;
    place_set_private_mode(item, S_IRWXU);
    visit_entries(item, "", scratch_remove);
    place_unlink(item, AT_REMOVEDIR);
}

static void remove_folder(place *scratch) {
    visit_entries(scratch, scratch->name, scratch_remove);
    folder_lock lock = {.folder = scratch->parent};
    while (!place_unlink(scratch, AT_REMOVEDIR) && folder_unlock(&lock)) continue;
    folder_relock(&lock);
}

/* Some file systems make up owners or modes: FAT, or NFS for root. A new file shows which. */
static bool looks_like_ours(place *scratch, const struct stat *folder) {
    place *item = new_item(scratch);
    int fd = place_open(item, O_WRONLY | O_CREAT | O_EXCL);
    if (fd < 0) return false;
    struct stat file;
    bool is_alike = fstat(fd, &file) == 0 && file.st_uid == folder->st_uid &&
                    (!(folder->st_mode & OTHERS_RIGHTS) || file.st_mode & OTHERS_RIGHTS);
    close(fd);
    place_unlink(item, 0);
    return is_alike;
}

/* Whether only we can enter the folder. If so, no other will be opened under its name. */
static bool claim(place *scratch, bool is_new) {
    int fd = place_folder(scratch);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0) return false;
    scratch->required_mode = status.st_mode;
    scratch->required_owner = status.st_uid;
    if (status.st_uid == geteuid() && !(status.st_mode & OTHERS_RIGHTS)) return true;
    if (is_new && looks_like_ours(scratch, &status)) return true;
    errno = ESTALE;
    return false;
}

static void remove_if_abandoned(place *entry) {
    if (has_dead_maker(entry->name) && claim(entry, false)) remove_folder(entry);
}

static place *make_folder(place *home) {
    char name[NAME_MAX];
    (void)snprintf(name, sizeof name, PREFIX "%s%08x%08" PRIx32, pid_scope(), (unsigned)getpid(),
                   next_serial());
    place *scratch = place_child(home, name);
    folder_lock lock = {.folder = home};
    bool is_made;
    while (!(is_made = place_make_folder(scratch, S_IRWXU)) && folder_unlock(&lock)) continue;
    folder_relock(&lock);
    if (!is_made || !claim(scratch, true)) return NULL;
    visit_entries(home, PREFIX, remove_if_abandoned);
    return scratch;
}

place *scratch_item(place *home) {
    if (!home->scratch) home->scratch = make_folder(home);
    return home->scratch ? new_item(home->scratch) : NULL;
}

void scratch_clear(place *top) {
    if (top->scratch) remove_folder(top->scratch);
    top->scratch = NULL;
    for (place *child = top->children; child; child = child->next) scratch_clear(child);
}
