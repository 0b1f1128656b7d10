/* Reading and parsing the files of /proc. */
#ifndef TM_HOST_PROCFS_H
#define TM_HOST_PROCFS_H
#include "wire/blob.h"

/* A pid and a start time name a process for good; a pid alone does not. */
typedef struct {
    int pid, ppid, group, session, threads;
    /* The kernel's letter; 'z' if the first thread has exited and others still run; or '?'. */
    char state;
    bool is_exiting;
    /* Mounted with `hidepid`, /proc withholds a process that we may not trace. Only its ids are
     * known, and `start` is its parent's. */
    bool is_hidden;
    int wait_status;     /* of a zombie */
    uint32_t handled;    /* a bit for each signal that it catches, ignores or blocks */
    uint64_t start, cpu; /* in clock ticks */
    char name[16];
} process;

/* Replaces `into` with about the first `most` bytes of the file. Returns false with errno. */
bool procfs_read(const char *path, buffer *into, size_t most);
bool procfs_read_of(int pid, const char *name, buffer *into, size_t most);

bool process_read(int pid, process *into);
/* Reads it afresh, unless it is gone. */
bool process_read_again(const process *known, process *into);
bool process_is_dead(const process *self);
/* Now, as `start` counts. */
double ticks_since_boot(void);
double ticks_per_second(void);

bool procfs_parse_stat(slice text, process *into);
/* The first number on the line that starts with `label`, or 0. */
uint64_t procfs_field(slice text, const char *label);
/* The same for a line in kB, as bytes. */
int64_t procfs_size(slice text, const char *label);
/* Each takes what it reads off the front of `text`: a list of children, or a maps file. */
bool procfs_next_pid(slice *text, int *pid);
bool procfs_next_mapping(slice *text, uint64_t *first, uint64_t *end);

#endif
