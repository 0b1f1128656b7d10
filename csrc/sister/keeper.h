/* A sister is two processes: the daemon, and its small parent, the keeper. Both are subreapers, and
 * whichever outlives the other ends the job's processes and removes the folder.
 *
 * A scheduler kills its whole session at once. With `keeps_session` the keeper therefore leaves
 * that, to end the processes that have left it too, and a third process stays as its leader. */
#ifndef TM_SISTER_KEEPER_H
#define TM_SISTER_KEEPER_H
#include "sister/boot.h"

/* Exit statuses beside 0. A sister that could not start has said why on stdout. */
enum { EXIT_NOT_STARTED = 1, EXIT_USAGE = 2, EXIT_JOB_LOST = 255 };

/* What a daemon tells its keeper, and both tell `local`, in memory that they share. */
typedef volatile struct {
    /* Seconds for which the daemon may be stopped. 0 until it has joined the job. */
    double patience;
    bool has_folder;
    /* The daemon has ended what was to be ended, and whether any process is left even so. */
    bool has_cleaned_up, leaves_processes;
} keeper_notes;

/* Returns NULL with errno. */
keeper_notes *keeper_notes_new(size_t count);
/* A process keeps its children across exec, such as what a login script has put in the background.
 * They and their orphans would pass for the job's. If there are any, or with `keeps_session`, this
 * returns in a new child, and the parent only passes on TERM and the exit status. Returns false
 * with errno. */
bool keeper_leave_strangers(boot *boot, int null);
/* Makes this process a keeper, and returns the status to exit with. `null` is /dev/null. */
int keeper_run(boot *boot, keeper_notes *notes, int null);

#endif
