/* Runs a shell command on every slot, with one tm_spawn_multi, and checks each task's node id. */
#include <stdlib.h>
#include <tm.h>

static void await(int result) {
    tm_event_t event;
    int error;
    if (result || tm_poll(TM_NULL_EVENT, &event, 1, &error) || error) exit(1);
}

int main(int argc, char **argv) {
    struct tm_roots roots;
    tm_node_id *nodes, node;
    tm_task_id tasks[16];
    tm_event_t event;
    int count, status;
    if (argc != 2 || tm_init(NULL, &roots) || tm_nodeinfo(&nodes, &count) || count > 16) return 1;
    char *command[] = {"/bin/sh", "-c", argv[1]};
    await(tm_spawn_multi(3, command, NULL, count, nodes, tasks, &event));
    for (int i = 0; i < count; i++) {
        await(tm_obit(tasks[i], &status, &event));
        if (status || tm_atnode(tasks[i], &node) || node != nodes[i]) return 1;
    }
    free(nodes);
    return tm_finalize();
}
