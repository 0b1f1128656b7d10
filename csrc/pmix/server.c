#include "pmix/helper.h"
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* The sister knows of one fence at a time, and a rank may begin the next before that has ended. */
typedef struct {
    pmix_fence_done *done;
    void *context;
    buffer data;
} fence;

static pthread_mutex_t fences_lock = PTHREAD_MUTEX_INITIALIZER;
static buffer fences;
static world_size world;

/* Each of these three tells the sister before the rank goes on, and so before it can exit. */

static int on_connected(const pmix_process *rank, void *object, pmix_done *done, void *context) {
    (void)object, (void)done, (void)context;
    tell_sister(NEW_RANK_JOINED(rank->rank));
    return PMIX_DONE_AT_ONCE;
}

static int on_finalized(const pmix_process *rank, void *object, pmix_done *done, void *context) {
    (void)object, (void)done, (void)context;
    tell_sister(NEW_RANK_FINALIZED(rank->rank));
    return PMIX_DONE_AT_ONCE;
}

static int on_abort(const pmix_process *rank, void *object, int status, const char *message,
                    pmix_process *targets, size_t count, pmix_done *done, void *context) {
    (void)object, (void)message, (void)targets, (void)count;
    tell_sister(NEW_RANK_ABORTED(rank->rank, status));
    if (done) done(PMIX_SUCCESS, context);
    return PMIX_SUCCESS;
}

static void announce_first_fence(void) {
    if (fences.size) tell_sister(NEW_EXCHANGE(buffer_slice(&((fence *)fences.data)->data)));
}

// NOLINTNEXTLINE(readability-non-const-parameter)
static int on_fence(const pmix_process *members, size_t count, const pmix_info *info,
                    size_t info_count, char *data, size_t size, pmix_fence_done *done,
                    void *context) {
    (void)info, (void)info_count;
    bool is_of_all =
        count == (size_t)world.size || (count == 1 && members->rank == PMIX_EVERY_RANK);
    if (!is_of_all) return PMIX_NOT_SUPPORTED;
    fence added = {done, context, {0}};
    buffer_append(&added.data, data, size);
    pthread_mutex_lock(&fences_lock);
    buffer_append(&fences, &added, sizeof added);
    if (fences.size == sizeof added) announce_first_fence();
    pthread_mutex_unlock(&fences_lock);
    return PMIX_SUCCESS;
}

void server_end_fence(slice data) {
    fence ended = {0};
    pthread_mutex_lock(&fences_lock);
    if (fences.size) {
        memcpy(&ended, fences.data, sizeof ended);
        buffer_remove(&fences, fences.data, sizeof ended);
        announce_first_fence();
    }
    pthread_mutex_unlock(&fences_lock);
    if (!ended.done) return;
    buffer_free(&ended.data);
    char *copy = slice_text(data);
    ended.done(PMIX_SUCCESS, data.size ? copy : NULL, data.size, ended.context, free, copy);
}

/* Only if this exists does libpmix take note of the files to remove after a rank that crashes. */
static int on_control(const pmix_process *rank, const pmix_process *targets, size_t count,
                      const pmix_info *info, size_t info_count, void *done, void *context) {
    (void)rank, (void)targets, (void)count, (void)info, (void)info_count, (void)done, (void)context;
    return PMIX_NOT_SUPPORTED;
}

static int find_port(const msg_serve *plan) {
    pmix_process rank = {.rank = world.first_local_rank};
    memcpy(rank.space, plan->namespace.data, plan->namespace.size);
    char **variables = NULL;
    library_check(pmix.client_variables(&rank, &variables), "say where it listens");
    for (char **each = variables; each && *each; each++)
        if (!strncmp(*each, "PMIX_SERVER_URI", 15) && strstr(*each, ";tcp4://127.0.0.1:"))
            return (int)strtol(strrchr(*each, ':') + 1, NULL, 10);
    give_up("libpmix (%s) does not listen at 127.0.0.1", pmix.version());
}

int server_start(const msg_serve *plan) {
    static pmix_callbacks callbacks = {.connected = on_connected,
                                       .finalized = on_finalized,
                                       .abort = on_abort,
                                       .fence = on_fence,
                                       .control = on_control};
    buffer infos = {0};
    const char *folder = slice_text(plan->folder);
    /* The ranks were told these before there was a server to ask: see `world.py`. */
    setenv("PMIX_MCA_gds", "hash", true);
    setenv("PMIX_MCA_psec", "native", true);
    setenv("PMIX_HOSTNAME", own_host_name(plan), true);
    add_text(&infos, "pmix.srv.nspace", "tm");
    add_number(&infos, "pmix.srv.rank", PMIX_RANK, 0);
    add_text(&infos, "pmix.srvr.tmpdir", folder);
    add_text(&infos, "pmix.sys.tmpdir", folder);
    add_text(&infos, "pmix.hname", own_host_name(plan));
    add_number(&infos, "pmix.fqdn", PMIX_BOOL, true);
    /* So that the hardware is explored once, and not by every rank. */
    add_number(&infos, "pmix.srvr.share", PMIX_BOOL, true);
    library_check(pmix.start(&callbacks, (pmix_info *)infos.data, COUNT_OF(pmix_info, infos)),
                  "start");
    world = namespace_register(plan);
    return find_port(plan);
}

void server_stop(void) {
    pmix.stop();
}
