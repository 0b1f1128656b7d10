#include "libtm/session.h"
#include "libtm/helper.h"
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

/* Each takeover costs one. A sister that hangs up this often in a row does not understand us. */
enum { MOST_UNWELCOMED_DIALS = 16 };
enum { READ_SIZE = 16 << 10 };

static void give_up(session *self, slice reason) {
    if (!self->is_broken)
        (void)fprintf(stderr, "tm: lost the connection to the job: %.*s\n", (int)reason.size,
                      reason.data);
    self->is_broken = true;
}

static void give_up_on_protocol(session *self) {
    give_up(self, slice_of("it speaks another protocol; link with the libtm of its release"));
}

/* Sending. A write fails only if the sister has hung up, which the next read finds out. */

static bool send_all(const session *self, slice bytes) {
    while (bytes.size) {
        ssize_t sent = send(self->fd, bytes.data, bytes.size, MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR) {
            /* After half a frame the link is of no use, whatever the cause. */
            shutdown(self->fd, SHUT_RDWR);
            return false;
        }
        if (sent > 0) bytes = (slice){bytes.data + sent, bytes.size - sent};
    }
    return true;
}

static bool send_frame(const session *self, wire_any frame, blob body) {
    buffer bytes = {0};
    buffer_append(&bytes, (char[FRAME_HEADER]){0}, FRAME_HEADER);
    buffer_append_slice(&bytes, blob_slice(body));
    wire_encode(&bytes, frame);
    frame_write_header((unsigned char *)bytes.data, body.size,
                       bytes.size - FRAME_HEADER - body.size);
    bool is_sent = send_all(self, buffer_slice(&bytes));
    buffer_free(&bytes);
    return is_sent;
}

static bool send_request(const session *self, request *asked) {
    wire_any question = {.raw = buffer_slice(&asked->question)};
    bool is_sent = send_frame(self, NEW_CALL(asked->id, question, asked->was_sent), asked->body);
    asked->was_sent = true;
    return is_sent;
}

/* The requests need not wait for the welcome: they stay behind the greeting all the way. */
static int dial(session *self) {
    int error = contact_dial(&self->contact, &self->fd);
    if (error) return error;
    self->unwelcomed_dials++;
    wire_any greeting =
        NEW_AS_CLIENT(self->contact.task, !contact_is_mother(&self->contact), self->number);
    send_frame(self, NEW_HELLO(WIRE_VERSION, greeting), (blob){0});
    FOR_EACH(ledger_entry, each, self->ledger.asked) {
        if (each->request && each->request->question.size) send_request(self, each->request);
    }
    return TM_SUCCESS;
}

/* Receiving */

static void hear_welcome(session *self, msg_welcome welcome) {
    if (self->was_welcomed && welcome.term == self->term) {
        give_up(self, slice_of("its daemon hung up"));
        return;
    }
    /* A successor may not have heard of our task yet. */
    if (!self->was_welcomed) {
        self->me = (tm_task_id)welcome.task;
        self->parent = (tm_task_id)welcome.parent_task;
    }
    self->term = welcome.term;
    self->was_welcomed = true;
    self->unwelcomed_dials = 0;
}

bool session_hear(void *context, wire_any frame, blob body) {
    session *self = context;
    int tag = frame.type->tag;
    if ((tag == TAG_WELCOME || tag == TAG_RESIZED) && !layout_read(&self->layout, body))
        give_up_on_protocol(self);
    else if (tag == TAG_WELCOME)
        hear_welcome(self, read_welcome(frame));
    else if (tag == TAG_REFUSED)
        give_up(self, read_refused(frame).reason);
    else
        ledger_hear(&self->ledger, frame, body);
    return !self->is_broken;
}

static void hang_up(session *self) {
    if (self->fd >= 0) close(self->fd);
    self->fd = -1;
    frame_parser_free(&self->parser);
}

/* A sister's socket outlasts mother superior. For her own, the helper waits for the successor. */
static bool dial_successor(session *self) {
    if (contact_is_mother(&self->contact) && helper_locate(&self->contact)) return false;
    return !dial(self);
}

static void dial_again(session *self) {
    hang_up(self);
    bool may_have_successor = !self->was_welcomed || self->layout.settings.is_kept;
    if (self->unwelcomed_dials >= MOST_UNWELCOMED_DIALS)
        give_up_on_protocol(self);
    else if (!may_have_successor || !dial_successor(self))
        give_up(self, slice_of("it has ended, or its daemon died"));
}

void session_read(session *self) {
    char bytes[READ_SIZE];
    while (!self->is_broken) {
        ssize_t size = recv(self->fd, bytes, sizeof bytes, MSG_DONTWAIT);
        if (size < 0 && errno == EAGAIN) return;
        if (size <= 0)
            dial_again(self);
        else if (frame_feed(&self->parser, bytes, size, session_hear, self))
            give_up_on_protocol(self);
    }
}

/* Returns false if a signal was caught first. `mask` applies meanwhile, unless it is NULL. */
static bool await_more(session *self, const sigset_t *mask) {
    if (ppoll(&(struct pollfd){.fd = self->fd, .events = POLLIN}, 1, NULL, mask) < 0) return false;
    session_read(self);
    return true;
}

void session_await_event(session *self) {
    /* A signal that came while we read a heartbeat would otherwise interrupt nothing. */
    sigset_t all, callers;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &callers);
    while (!self->is_broken && !ledger_has_ready(&self->ledger) && await_more(self, &callers))
        continue;
    sigprocmask(SIG_SETMASK, &callers, NULL);
}

/* Requests */

void session_send(session *self, request *asked, wire_any question, blob body) {
    wire_encode(&asked->question, question);
    asked->body = body;
    if (!send_request(self, asked)) session_read(self);
    /* Only a successor would need it again. */
    if (!self->layout.settings.is_kept) {
        blob_release(asked->body);
        asked->body = (blob){0};
    }
}

int session_ask(session *self, wire_any question, int64_t *number) {
    if (self->is_broken) return TM_ENOTCONNECTED;
    request *asked = ledger_add(&self->ledger, NUMBER, 1, (request_outputs){0});
    session_send(self, asked, question, (blob){0});
    while (asked->unfinished && !self->is_broken) await_more(self, NULL);
    ledger_finish(&self->ledger, asked, 0, TM_ENOTCONNECTED, 0);
    int error = asked->parts[0].error;
    *number = asked->parts[0].value;
    request_release(asked);
    return error;
}

int session_open(session *self, const contact *sister) {
    *self = (session){.contact = *sister, .fd = -1, .opener = getpid()};
    uint64_t random;
    if (getrandom(&random, sizeof random, 0) != sizeof random) return TM_ESYSTEM;
    self->number = (int64_t)(random >> 8) + 1;
    int error = dial(self);
    if (error) return error;
    while (!self->was_welcomed && !self->is_broken) await_more(self, NULL);
    if (!self->is_broken) return TM_SUCCESS;
    session_close(self);
    return TM_ENOTCONNECTED;
}

void session_close(session *self) {
    /* After a takeover, that repeats the requests. A forked child would take its parent's answers.
     */
    if (self->ledger.unfinished && self->opener == getpid()) session_read(self);
    hang_up(self);
    layout_free(&self->layout);
    ledger_free(&self->ledger);
}
