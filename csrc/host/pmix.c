#include "host/pmix.h"
#include "host/blocks.h"
#include "host/census.h"
#include "host/names.h"
#include "net/owner.h"
#include "pmix/letters.h"
#include "relay/ranges.h"
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

enum { STATUS_NO_PMIX = 255 };

struct pmix_service {
    launch *launch;
    watch door, helper;
    int port;
    int first;                           /* the first rank's connection, until the helper has it */
    buffer folder, name, mapping, hosts; /* the last of msg_range */
    int64_t own_host;
    buffer unread, unsent;
    size_t sent;
    bool has_joiner;
    int64_t absentee; /* a task that has exited without joining */
};

static void fail(pmix_service *self, const char *what, const char *why) {
    buffer reason = {0};
    buffer_print(&reason, "%s%s", what, why);
    mpi_abort(self->launch, self->launch->tasks->id, STATUS_NO_PMIX, WIRE_PMIX_FAILED,
              buffer_slice(&reason));
    buffer_free(&reason);
}

static void write_letters(pmix_service *self) {
    while (self->sent < self->unsent.size) {
        ssize_t size = send(self->helper.fd, self->unsent.data + self->sent,
                            self->unsent.size - self->sent, MSG_NOSIGNAL);
        if (size < 0 && errno == EAGAIN) break;
        self->sent = size < 0 ? self->unsent.size : self->sent + size;
    }
    if (self->sent == self->unsent.size) self->sent = self->unsent.size = 0;
    uint32_t wanted = EPOLLIN | (self->unsent.size ? EPOLLOUT : 0);
    if (!watch_want(self->launch->host->loop, &self->helper, wanted))
        fail(self, "its PMIx helper cannot be watched: ", strerror(errno));
}

static void send_letter(pmix_service *self, wire_any letter) {
    if (self->helper.fd < 0) return;
    letter_append(&self->unsent, letter);
    write_letters(self);
}

void pmix_end_fence(pmix_service *self, slice data) {
    send_letter(self, NEW_EXCHANGE(data));
}

/* libpmix would keep the others waiting for it for ever. */
static void check_absentee(pmix_service *self) {
    if (!self->has_joiner || !self->absentee) return;
    mpi_abort(self->launch, self->absentee, 1, WIRE_PMI_NO_INIT, (slice){0});
    self->absentee = 0;
}

static task *with_rank(const pmix_service *self, int64_t rank) {
    task *found = self->launch->tasks;
    while (found && found->rank != rank) found = found->next;
    return found;
}

static void handle(pmix_service *self, wire_any letter) {
    int tag = letter.type ? letter.type->tag : 0;
    task *rank;
    if (tag == TAG_EXCHANGE) {
        pmi_arrive_together(self->launch->pmi, read_exchange(letter).data);
    } else if (tag == TAG_CANNOT_SERVE) {
        char *reason = slice_text(read_cannot_serve(letter).reason);
        fail(self, reason, "");
        free(reason);
    } else if (tag == TAG_RANK_JOINED && (rank = with_rank(self, read_rank_joined(letter).rank))) {
        self->has_joiner = rank->pmi.has_joined = rank->pmi.must_finalize = true;
        check_absentee(self);
    } else if (tag == TAG_RANK_FINALIZED) {
        if ((rank = with_rank(self, read_rank_finalized(letter).rank)))
            rank->pmi.must_finalize = false;
    } else if (tag == TAG_RANK_ABORTED) {
        msg_rank_aborted aborted = read_rank_aborted(letter);
        if (!(rank = with_rank(self, aborted.rank))) return;
        rank->pmi.must_finalize = false;
        mpi_abort(self->launch, rank->id, pmi_exit_status(aborted.status), WIRE_PMI_ABORT,
                  (slice){0});
    }
}

static void read_letters(pmix_service *self) {
    while (self->helper.fd >= 0) {
        buffer *unread = &self->unread;
        ssize_t size = read(self->helper.fd, buffer_reserve(unread, SCRATCH_SIZE), SCRATCH_SIZE);
        if (size < 0 && errno == EAGAIN) return;
        if (size <= 0) {
            fail(self, "its PMIx helper has died", "");
            watch_close(self->launch->host->loop, &self->helper);
            return;
        }
        unread->size += size;
        wire_any letter;
        for (size_t length; (length = letter_peek(buffer_slice(unread), &letter));) {
            handle(self, letter);
            buffer_remove(unread, unread->data, length);
        }
    }
}

static void helper_ready(watch *ready, uint32_t events) {
    (void)events;
    pmix_service *self = OWNER_OF(ready, pmix_service, helper);
    read_letters(self);
    if (self->helper.fd >= 0) write_letters(self);
}

void pmix_leave(pmix_service *self, task *rank) {
    read_letters(self);
    if (!rank->pmi.has_joined && !rank->status) self->absentee = rank->id;
    check_absentee(self);
}

/* Starting the helper */

/* From memory, so that a host needs no second file, and no folder that allows executing. Returns 0
 * or errno. */
static int spawn_helper(const pmix_service *self, int socket, int *pid) {
    int image = memfd_create("tm-pmix", MFD_CLOEXEC);
    if (image < 0) return errno;
    char path[32], *argv[] = {"tm-pmix", NULL};
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", image);
    char **variables = block_variables(buffer_slice(&self->launch->variables), (slice){0});
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, socket, SISTER_SOCKET);
    posix_spawn_file_actions_adddup2(&files, self->launch->host->null, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&files, self->door.fd, DOOR_SOCKET);
    posix_spawn_file_actions_adddup2(&files, self->first, FIRST_CONNECTION);
    posix_spawnattr_t how;
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_init(&how);
    posix_spawnattr_setsigmask(&how, &none);
    posix_spawnattr_setflags(&how, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);
    int error = write(image, PMIX_HELPER, PMIX_HELPER_SIZE) == (ssize_t)PMIX_HELPER_SIZE
                    ? posix_spawn(pid, path, &files, &how, argv, variables)
                    : ENOMEM;
    posix_spawnattr_destroy(&how);
    posix_spawn_file_actions_destroy(&files);
    free((void *)variables);
    close(image);
    return error;
}

static wire_items list_pids(const pmix_service *self) {
    selection own = {.is_partial = true};
    for (const task *each = self->launch->tasks; each; each = each->next)
        buffer_append(&own.ranges, &(msg_range){each->id, each->id + 1}, sizeof(msg_range));
    ranges_join(&own.ranges);
    buffer members = {0};
    wire_items pids = {0};
    census_take(self->launch->host, &own, &members);
    FOR_EACH(member, each, members) wire_add_int(&pids, each->process.pid);
    buffer_free(&members);
    buffer_free(&own.ranges);
    return pids;
}

static void brief_helper(pmix_service *self) {
    const host *owner = self->launch->host;
    wire_items pids = list_pids(self), names = {0};
    FOR_EACH(msg_range, range, self->hosts) {
        for (int64_t index = range->first; index < range->end; index++) {
            char *name = names_find(owner->settings->names, index);
            slice text = slice_of(name);
            wire_add(&names, (wire_any){.type = &TYPE_STR, .value = &text});
            free(name);
        }
    }
    send_letter(self, NEW_SERVE(buffer_slice(&self->name), slice_of(self->folder.data),
                                buffer_slice(&self->mapping), wire_listed(&names), self->own_host,
                                wire_listed(&pids)));
    buffer_free(&names.raw);
    buffer_free(&pids.raw);
}

static void start_helper(pmix_service *self) {
    host *owner = self->launch->host;
    int ends[2], pid = 0;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) {
        fail(self, "its PMIx helper cannot start: ", strerror(errno));
        return;
    }
    int error = spawn_helper(self, ends[1], &pid);
    close(ends[1]);
    if (error) {
        close(ends[0]);
        fail(self, "its PMIx helper cannot start: ",
             error == ENOENT ? "the host has no glibc" : strerror(error));
        return;
    }
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    watch_open(owner->loop, &self->helper, ends[0], helper_ready);
    buffer_append(&owner->pmix_helpers, &pid, sizeof pid);
    brief_helper(self);
    close(self->first);
    self->first = -1;
}

/* Another user must not start the helper: it could fail, or look for the ranks' libpmix too soon.
 */
static void door_ready(watch *ready, uint32_t events) {
    (void)events;
    pmix_service *self = OWNER_OF(ready, pmix_service, door);
    if (!ready->wanted) return;
    int connection = accept4(ready->fd, NULL, NULL, SOCK_CLOEXEC), error = errno;
    if (connection < 0 && (error == EAGAIN || error == ECONNABORTED)) return;
    enum peer_owner peer = connection < 0 ? OWNER_IS_UNKNOWN : owner_of_peer(connection);
    if (peer == OWNER_IS_ANOTHER) {
        close(connection);
        return;
    }
    /* Both stay open. If the helper fails, ranks then wait to be ended, and do not go on alone. */
    self->first = connection;
    watch_want(self->launch->host->loop, ready, 0);
    if (peer == OWNER_IS_US)
        start_helper(self);
    else
        fail(self, "its PMIx helper cannot start: ",
             connection < 0 ? strerror(error) : OWNER_IS_UNKNOWN_TEXT);
}

pmix_service *pmix_open(launch *owner, const msg_world *world, int64_t own_host) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0) return NULL;
    if (bind(fd, (struct sockaddr *)&address, sizeof address) || listen(fd, SOMAXCONN) ||
        getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address})) {
        int error = errno;
        close(fd);
        errno = error;
        return NULL;
    }
    pmix_service *self = must_calloc(sizeof *self);
    *self = (pmix_service){.launch = owner,
                           .helper.fd = -1,
                           .first = -1,
                           .port = ntohs(address.sin_port),
                           .own_host = own_host};
    buffer_print(&self->folder, "%s/pmix-%lld%c", owner->host->folder, (long long)owner->base, 0);
    buffer_append_slice(&self->name, world->pmix_name);
    buffer_append_slice(&self->mapping, world->mapping);
    wire_list hosts = world->hosts;
    for (msg_range range; next_range(&hosts, &range);)
        buffer_append(&self->hosts, &range, sizeof range);
    watch_open(owner->host->loop, &self->door, fd, door_ready);
    if (watch_want(owner->host->loop, &self->door, EPOLLIN)) return self;
    int error = errno;
    pmix_close(self);
    errno = error;
    return NULL;
}

void pmix_close(pmix_service *self) {
    watch_close(self->launch->host->loop, &self->door);
    watch_close(self->launch->host->loop, &self->helper);
    if (self->first >= 0) close(self->first);
    buffer *owned[] = {&self->folder, &self->name,   &self->mapping,
                       &self->hosts,  &self->unread, &self->unsent};
    for (size_t i = 0; i < sizeof owned / sizeof(buffer *); i++) buffer_free(owned[i]);
    free(self);
}

int pmix_port(const pmix_service *self) {
    return self->port;
}

const char *pmix_folder(const pmix_service *self) {
    return self->folder.data;
}

static const int *find_helper(const host *self, int pid) {
    FOR_EACH(int, each, self->pmix_helpers) {
        if (*each == pid) return each;
    }
    return NULL;
}

bool pmix_is_helper(const host *self, int pid) {
    return find_helper(self, pid);
}

void pmix_note_reaped(host *self, int pid) {
    const int *found = find_helper(self, pid);
    if (found) buffer_remove(&self->pmix_helpers, found, sizeof pid);
}
