/* A real host on a made-up machine, for fuzzing. The linker hands it every call by which the host
 * would start or signal a process, or name a file: see MOCKED in the Makefile. Its processes are
 * entries in a table, with pids that no kernel gives, and its clock jumps. */
#ifndef TM_TEST_MOCK_HOST_H
#define TM_TEST_MOCK_HOST_H
#include "host/task.h"
#include "support.h"

extern host *mock_host;
/* The far end of the sister's socket to its latest PMIx helper, or -1. */
extern int mock_helper;

/* Takes the input, off whose front the machine's own choices come too. */
void mock_begin(slice *choices, bool is_kept);
void mock_order(wire_any what, wire_list parts, slice body);
void mock_pass(double seconds);
/* One of the processes prints, reads, forks or exits; or mother superior goes or comes. */
void mock_event(void);
/* Ends the job, and checks that each order had one answer and that the host holds nothing more. */
void mock_end(void);

#endif
