#include "libtm/contact.h"
#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

typedef struct {
    const char *wanted;
    contact *first;
    char first_job[NAME_MAX + 1];
    bool is_ambiguous;
} search;

static bool is_in_private_folder(const struct sockaddr_un *address) {
    struct sockaddr_un folder = *address;
    char *last = strrchr(folder.sun_path, '/');
    if (!last) return false;
    *last = 0;
    struct stat status;
    return !lstat(folder.sun_path, &status) && S_ISDIR(status.st_mode) &&
           status.st_uid == geteuid() && !(status.st_mode & 077);
}

static bool is_our_listener(int fd) {
    struct ucred peer;
    socklen_t size = sizeof peer;
    return !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) && peer.uid == geteuid();
}

bool contact_is_mother(const contact *self) {
    return !self->address.sun_path[0];
}

/* In the abstract namespace, padding would be part of the name. */
static socklen_t address_size(const contact *self) {
    return offsetof(struct sockaddr_un, sun_path) + 1 + strlen(self->address.sun_path + 1);
}

int contact_dial(const contact *self, int *fd) {
    if (!contact_is_mother(self) && !is_in_private_folder(&self->address))
        return access(self->address.sun_path, F_OK) ? TM_ENOTCONNECTED : TM_EUSER;
    int made = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), failed;
    if (made < 0) return TM_ESYSTEM;
    do failed = connect(made, (const struct sockaddr *)&self->address, address_size(self));
    while (failed && errno == EINTR);
    int error = failed ? TM_ENOTCONNECTED : is_our_listener(made) ? TM_SUCCESS : TM_EUSER;
    if (error)
        close(made);
    else
        *fd = made;
    return error;
}

static bool fits(const contact *self, int size) {
    return size > 0 && (size_t)size < sizeof self->address.sun_path;
}

/* A sister's folder is called tm-USER-JOB-LABEL. One that was killed may have left it behind. */
static void consider(search *self, const char *base, const char *name) {
    char prefix[32], job[NAME_MAX + 1];
    int skipped = snprintf(prefix, sizeof prefix, "tm-%u-", geteuid()), fd;
    if (strncmp(name, prefix, skipped) != 0) return;
    (void)snprintf(job, sizeof job, "%.*s", (int)strcspn(name + skipped, "-"), name + skipped);
    if (!strcmp(job, self->first_job) || (self->wanted && strcmp(job, self->wanted) != 0)) return;
    contact found = {.address.sun_family = AF_UNIX};
    char *path = found.address.sun_path;
    if (!fits(&found, snprintf(path, sizeof found.address.sun_path, "%s/%s/socket", base, name)) ||
        contact_dial(&found, &fd))
        return;
    close(fd);
    self->is_ambiguous |= *self->first_job != 0;
    memcpy(self->first_job, job, sizeof job);
    *self->first = found;
}

static void look_in(search *self, const char *base) {
    struct dirent **names;
    int count = base && *base == '/' ? scandir(base, &names, NULL, versionsort) : -1;
    for (int i = 0; i < count; i++) {
        if (!self->is_ambiguous) consider(self, base, names[i]->d_name);
        free(names[i]);
    }
    if (count >= 0) free((void *)names);
}

static int find_own(contact *self, const char *socket) {
    const char *text = getenv("TM_TASK");
    char *end;
    unsigned long long task = strtoull(text ? text : "", &end, 10);
    self->task = *end || task > UINT_MAX ? TM_NULL_TASK : (tm_task_id)task;
    int size = snprintf(self->address.sun_path, sizeof self->address.sun_path, "%s", socket);
    return fits(self, size) ? TM_SUCCESS : TM_EBADENVIRONMENT;
}

int contact_find(contact *self, const char *job) {
    *self = (contact){.address.sun_family = AF_UNIX};
    const char *own = getenv("TM_JOBID"), *socket = getenv("TM_SOCKET");
    if (!job) job = own;
    if (own && socket && !strcmp(job, own)) return find_own(self, socket);
    search found = {.wanted = job, .first = self};
    look_in(&found, getenv("TMPDIR"));
    look_in(&found, "/tmp");
    return *found.first_job && !found.is_ambiguous ? TM_SUCCESS : TM_ENOTFOUND;
}

static bool is_same_machine(const char *one, const char *other) {
    size_t size = strcspn(one, ".");
    return size == strcspn(other, ".") && !strncasecmp(one, other, size);
}

bool contact_is_here(const char *host) {
    const char *in_job = getenv("TM_HOST");
    struct utsname machine;
    return is_same_machine(host, "localhost") || (in_job && !strcmp(host, in_job)) ||
           (!uname(&machine) && is_same_machine(host, machine.nodename));
}
