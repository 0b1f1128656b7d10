/* Runs /bin/true on every slot, and prints the seconds from the first spawn to the last obit.
 * It is built with PBS's library and with libtm. With -DMULTI it calls tm_spawn_multi. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <tm.h>

static void require(int condition, const char *what) {
    if (condition) return;
    fprintf(stderr, "%s failed\n", what);
    exit(1);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static tm_event_t next_event(void) {
    tm_event_t event;
    int error = 0;
    require(!tm_poll(TM_NULL_EVENT, &event, 1, &error) && !error, "tm_poll");
    return event;
}

int main(void) {
    char *argv[] = {"/bin/true", NULL};
    struct tm_roots roots;
    tm_node_id *slots;
    int count;
    require(!tm_init(NULL, &roots) && !tm_nodeinfo(&slots, &count), "tm_init");
    tm_task_id tasks[count];
    tm_event_t spawns[count], obit;
    int statuses[count];
    for (int i = 0; i < count; i++) statuses[i] = -1;

    double began = now();
#ifdef MULTI
    require(!tm_spawn_multi(1, argv, NULL, count, slots, tasks, spawns), "tm_spawn_multi");
    next_event();
    for (int i = 0; i < count; i++) require(!tm_obit(tasks[i], &statuses[i], &obit), "tm_obit");
    for (int i = 0; i < count; i++) next_event();
#else
    /* As pbsdsh does it: every spawn is made before the first poll. */
    for (int i = 0; i < count; i++)
        require(!tm_spawn(1, argv, NULL, slots[i], &tasks[i], &spawns[i]), "tm_spawn");
    for (int left = 2 * count; left; left--) {
        tm_event_t event = next_event();
        for (int i = 0; i < count; i++)
            if (spawns[i] == event) require(!tm_obit(tasks[i], &statuses[i], &obit), "tm_obit");
    }
#endif
    double took = now() - began;

    for (int i = 0; i < count; i++) require(statuses[i] == 0, "a task");
    printf("%d %.6f\n", count, took);
    free(slots);
    return tm_finalize();
}
