/* A TM program for a job script, which builds with PBS's library too. It starts itself on every
 * slot, tells its copies by their having a parent, and exits as soon as they have. Each copy prints
 * the word that the first was given. With a second argument it waits for that file before it
 * spawns. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tm.h>
#include <unistd.h>

#define CALL(call)                                                                                 \
    do {                                                                                           \
        int error_ = (call);                                                                       \
        if (error_) exit(printf("%s: %d\n", #call, error_) > 0);                                   \
    } while (0)

static int await_one(void) {
    tm_event_t event;
    int error = 0;
    CALL(tm_poll(TM_NULL_EVENT, &event, 1, &error));
    return error;
}

static int be_copy(const struct tm_roots *roots) {
    char word[64] = "";
    int size;
    tm_event_t event;
    CALL(tm_subscribe(roots->tm_parent, getenv("NAME"), word, sizeof word - 1, &size, &event));
    CALL(await_one());
    printf("%s from slot %s, parent %u\n", word, getenv("SLOT"), roots->tm_parent);
    (void)fprintf(stderr, "%s to stderr\n", word);
    return 3;
}

int main(int argc, char **argv) {
    struct tm_roots roots;
    tm_node_id *slots, own;
    tm_event_t event;
    int count;
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    CALL(tm_init(NULL, &roots));
    if (roots.tm_parent != TM_NULL_TASK) return be_copy(&roots);
    CALL(tm_nodeinfo(&slots, &count));
    CALL(tm_atnode(roots.tm_me, &own));
    printf("me %u at %d, parent %u, %d slots, from %d to %d\n", roots.tm_me, own, roots.tm_parent,
           roots.tm_nnodes, slots[0], slots[count - 1]);
    CALL(tm_publish(argv[1], argv[1], (int)strlen(argv[1]), &event));
    CALL(await_one());
    while (argc > 2 && access(argv[2], F_OK)) usleep(10000);
    for (int i = 0; i < count; i++) {
        char name[64], slot[32], *env[] = {name, slot, NULL};
        (void)snprintf(name, sizeof name, "NAME=%s", argv[1]);
        (void)snprintf(slot, sizeof slot, "SLOT=%d", slots[i]);
        tm_task_id task;
        int status;
        CALL(tm_spawn(1, argv, env, slots[i], &task, &event));
        CALL(await_one());
        CALL(tm_obit(task, &status, &event));
        CALL(await_one());
        CALL(status - 3);
    }
    free(slots);
    _exit(0);
}
