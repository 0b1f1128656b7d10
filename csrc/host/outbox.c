#include "host/outbox.h"

/* A host remembers its pushes until they are recorded. This bounds that while a disk hangs. */
static const size_t MOST_UNACKNOWLEDGED = 256 << 20;

/* Returns whether it has taken the notice. */
static bool put_aside(host *self, bool is_logged, wire_any notice, blob data) {
    if (!is_logged || (!self->is_spooling && spool_is_empty(&self->spool))) return false;
    buffer packed = {0};
    wire_encode(&packed, notice);
    spool_add(&self->spool, buffer_slice(&packed), data);
    buffer_free(&packed);
    if (self->is_spooling && self->settings->deputy.size && notice.type->tag != TAG_OUTPUT)
        node_push(self->node, NEW_EARLY(notice), data);
    return true;
}

void outbox_push(host *self, bool is_logged, wire_any notice, blob data) {
    if (!put_aside(self, is_logged, notice, data)) node_push(self->node, notice, data);
}

void outbox_push_quietly(host *self, bool is_logged, wire_any notice, blob data) {
    if (!put_aside(self, is_logged, notice, data)) node_push_quietly(self->node, notice, data);
}

void outbox_answer(host *self, int64_t number, wire_any answer) {
    outbox_push(self, true, NEW_LATE_ANSWER(number, {answer.type != NULL, answer}), (blob){0});
}

bool outbox_is_full(const host *self, bool is_logged) {
    if (is_logged && (self->is_spooling || !spool_is_empty(&self->spool)))
        return spool_is_full(&self->spool);
    return node_standing(self->node).unacknowledged > MOST_UNACKNOWLEDGED;
}

bool host_has_spooled(const host *self) {
    return !spool_is_empty(&self->spool);
}

static bool has_room(const host *self) {
    standing now = node_standing(self->node);
    return now.unacknowledged <= 2 * now.memory_limit;
}

void outbox_drain(host *self) {
    buffer packed = {0};
    while (!self->is_spooling && spool_is_ready(&self->spool) && has_room(self)) {
        blob data;
        wire_any notice;
        if (spool_take(&self->spool, &packed, &data) &&
            wire_decode(buffer_slice(&packed), &TYPE_NOTICE, &notice))
            node_push(self->node, notice, data);
        else
            node_push(self->node, NEW_FORGOT(0), (blob){0});
        blob_release(data);
    }
    buffer_free(&packed);
}
