/* A connection to the job, through this host's sister; or, from a job script's host that has
 * none, to mother superior herself.
 *
 * It has no thread and no timer, so it reads only during a call. The sister queues what it has for
 * us meanwhile. If she stops, her keeper kills her, and that closes the socket.
 *
 * A sister hangs up on her clients when mother superior is replaced. We then dial again under the
 * same session number and repeat every unanswered request, marked so that no task starts twice. */
#ifndef TM_LIBTM_SESSION_H
#define TM_LIBTM_SESSION_H
#include "libtm/contact.h"
#include "libtm/layout.h"
#include "libtm/ledger.h"
#include "wire/frame.h"

typedef struct {
    contact contact;
    int fd;
    pid_t opener;
    frame_parser parser;
    int64_t number, term;
    int unwelcomed_dials; /* since mother superior last answered one */
    bool was_welcomed, is_broken;
    tm_task_id me, parent;
    layout layout;
    ledger ledger;
} session;

/* Returns a TM number, once mother superior has answered. Only on success is there one to close. */
int session_open(session *self, const contact *sister);
void session_close(session *self);

/* Takes in what has come, without waiting. */
void session_read(session *self);
/* Reads until an event is ready, the session breaks, or a signal is caught. */
void session_await_event(session *self);
/* Returns once the sister has the request. Takes over the body. */
void session_send(session *self, request *asked, wire_any question, blob body);
/* Waits for a result that is a `Number`. Returns a TM number. */
int session_ask(session *self, wire_any question, int64_t *number);

/* The `frame_handler` of all that comes. It does no I/O. */
bool session_hear(void *context, wire_any frame, blob body);

#endif
