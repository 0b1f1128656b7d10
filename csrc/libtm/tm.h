/* PBS's task-manager calls, for the tasks of a tm job and for job scripts. See tm(3).
 *
 *     cc program.c $(tm config --cflags --libs)
 *
 * Every call returns TM_SUCCESS or an error number. One that takes an `event` only sends a request.
 * Its inputs are copied at once, and its outputs are written by the tm_poll that returns the event,
 * so they must last until then. The calls share one connection, and take no locks. */
#ifndef TM_H
#define TM_H
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A node is a slot: a line of the node file, counted from 0. */
typedef int tm_node_id;
typedef int tm_host_id;
typedef int tm_event_t;
typedef unsigned int tm_task_id;

#define TM_ERROR_NODE ((tm_node_id)-1)
#define TM_NULL_EVENT ((tm_event_t)0)
#define TM_ERROR_EVENT ((tm_event_t)-1)
#define TM_NULL_TASK ((tm_task_id)0)
#define TM_INIT_TASK ((tm_task_id)1)

/* Torque's names for tm_poll's `wait`. */
#define TM_POLL_NOWAIT 0
#define TM_POLL_WAIT 1

#define TM_SUCCESS 0
#define TM_ESYSTEM 17000
#define TM_ENOEVENT 17001
#define TM_ENOTCONNECTED 17002
#define TM_EUNKNOWNCMD 17003
#define TM_ENOTIMPLEMENTED 17004
#define TM_EBADENVIRONMENT 17005
#define TM_ENOTFOUND 17006
#define TM_BADINIT 17007
#define TM_ESESSION 17008
#define TM_EUSER 17009
#define TM_EOWNER 17010
#define TM_ENOPROC 17011
#define TM_EHOOK 17012

struct tm_roots {
    tm_task_id tm_me;
    tm_task_id tm_parent;
    int tm_nnodes;
    int tm_ntasks;           /* always 0 */
    int tm_taskpoolid;       /* always -1 */
    tm_task_id *tm_tasklist; /* always NULL */
};

/* Connects to the job that this process is in. `info` is ignored. */
int tm_init(void *info, struct tm_roots *roots);
/* Forgets outstanding events and disconnects. Tasks keep running. */
int tm_finalize(void);
/* The caller frees `*list`. */
int tm_nodeinfo(tm_node_id **list, int *nnodes);
int tm_atnode(tm_task_id tid, tm_node_id *node);

/* Takes the next finished event, and puts its own error in `*tm_errno`. `poll_event` must be
 * TM_NULL_EVENT. The result is TM_NULL_EVENT if none has finished and `wait` is 0, or if a signal
 * was caught. Returns TM_ENOTFOUND if no event is outstanding. */
int tm_poll(tm_event_t poll_event, tm_event_t *result_event, int wait, int *tm_errno);

/* `envp` is added to the host's environment. NULL stands for the caller's. */
int tm_spawn(int argc, char *argv[], char *envp[], tm_node_id where, tm_task_id *tid,
             tm_event_t *event);
/* One event. tids[i] belongs to where[i], and is TM_NULL_TASK if that start failed;
 * the event's error is then the first failure's, and the other ids are still written. */
int tm_spawn_multi(int argc, char *argv[], char *envp[], int list_size, tm_node_id where[],
                   tm_task_id tids[], tm_event_t *event);
/* The same one multicast, with an event for each entry of where. */
int tm_spawn_each(int argc, char *argv[], char *envp[], int list_size, tm_node_id where[],
                  tm_task_id tids[], tm_event_t events[]);

/* The event says that the signal was sent to all of the task's processes. */
int tm_kill(tm_task_id tid, int sig, tm_event_t *event);
/* `*obitval` is the exit code, or 256 + the signal that killed the task. */
int tm_obit(tm_task_id tid, int *obitval, tm_event_t *event);
/* Up to `lsize` of a slot's tasks, and then TM_NULL_TASK if it fits. `*ntasks` counts them all. */
int tm_taskinfo(tm_node_id node, tm_task_id *list, int lsize, int *ntasks, tm_event_t *event);
/* The host's uname, a colon, and name=value,... There is no NUL unless it fits in `len`. */
int tm_rescinfo(tm_node_id node, char *resource, int len, tm_event_t *event);
int tm_publish(char *name, void *info, int nbytes, tm_event_t *event);
/* Does not wait for the name to be published. `*amount` is the value's full size. */
int tm_subscribe(tm_task_id tid, char *name, void *info, int len, int *amount, tm_event_t *event);
/* Makes a process on this machine a task of the job. It needs no tm_init, and undoes one. */
int tm_attach(char *jobid, char *cookie, pid_t pid, tm_task_id *tid, char *host, int port);

/* As in PBS, the rest only return TM_ENOTIMPLEMENTED. */

#define TM_TODO_NOP 5000
#define TM_TODO_CKPT 5001
#define TM_TODO_MOVE 5002
#define TM_TODO_QUIT 5003
#define TM_TODO_STOP 5004

typedef struct tm_whattodo {
    int tm_todo;
    tm_task_id tm_what;
    tm_node_id tm_where;
} tm_whattodo_t;

int tm_notify(int tm_signal);
int tm_alloc(char *resources, tm_event_t *event);
int tm_dealloc(tm_node_id node, tm_event_t *event);
int tm_create_event(tm_event_t *event);
int tm_destroy_event(tm_event_t *event);
int tm_register(tm_whattodo_t *what, tm_event_t *event);

/* Not for programs to use. In a job script tm_init runs the `tm` that this header came with, and
 * libtm.a has no other way to know where that is. */
#ifdef __GNUC__
extern const char *tm_header_path __attribute__((weak));
#ifndef TM_LIBTM_PUBLIC_H
const char *tm_header_path = __FILE__;
#endif
#endif

#ifdef __cplusplus
}
#endif
#endif
