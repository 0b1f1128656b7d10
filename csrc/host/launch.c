/* This host's part of a launch, from its Spawn until none of its tasks is live. */
#include "host/outbox.h"
#include "host/pmix.h"
#include "host/task.h"
#include <stdlib.h>

launch *launch_new(host *owner, int64_t base, int64_t request) {
    launch *self = must_calloc(sizeof *self);
    *self = (launch){.host = owner,
                     .next = owner->launches,
                     .previous = &owner->launches,
                     .base = base,
                     .request = request};
    if (self->next) self->next->previous = &self->next;
    return owner->launches = self;
}

launch *launch_find(const host *self, int64_t base) {
    launch *found = self->launches;
    while (found && found->base != base) found = found->next;
    return found;
}

static void launch_free(launch *self) {
    *self->previous = self->next;
    if (self->next) self->next->previous = self->previous;
    if (self->pmi) pmi_free(self->pmi);
    if (self->pmix) pmix_close(self->pmix);
    timer_cancel(&self->patience);
    buffer_free(&self->exits);
    buffer_free(&self->argv);
    buffer_free(&self->variables);
    free(self->cwd.path);
    free(self);
}

static void answer_if_complete(launch *self) {
    if (self->starting) return;
    /* A reply is lost with the mother superior that it was for. */
    if (self->has_failures && self->host->settings->orphan_timeout > 0)
        outbox_push(self->host, self->is_logged,
                    NEW_FAILURES(self->base, wire_listed(&self->outcomes)), (blob){0});
    node_reply(self->host->node, self->request, wire_listed(&self->outcomes));
    buffer_free(&self->outcomes.raw);
}

void launch_begin(launch *self) {
    answer_if_complete(self);
    if (!self->tasks) launch_free(self);
}

void launch_hear(launch *self, wire_any outcome) {
    if (outcome.type) wire_add(&self->outcomes, outcome);
    self->starting--;
    answer_if_complete(self);
}

void launch_release(task *gone) {
    launch *self = gone->launch;
    channel_close(&gone->channels[STDIN_CHANNEL]);
    if (self->pmi) pmi_leave(self->pmi, &gone->pmi, gone->status);
    *gone->previous = gone->next;
    if (gone->next) gone->next->previous = gone->previous;
    gone->launch = NULL;
    if (!self->tasks) launch_free(self);
}
