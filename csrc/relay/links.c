/* A node's parent and children. Joining the job and healing a fault are the same steps:
 *
 *     mother superior -> parent   Link: dial this child, as this attempt
 *     parent -> child             Hello, with the job's settings
 *     parent <- child             Accepted, if it has seen no higher attempt
 *     mother superior <- parent   Linked; or Dropped, then or whenever the link goes
 *     mother superior -> child    Sync
 *
 * A host without a link only waits, and leaves the job if no Sync comes in time.
 *
 * A host that the job has given up is dialled in the same way, with a negative number in place of
 * its own. It accepts that too, and leaves. */
#include "relay/state.h"
#include <errno.h>
#include <math.h>
#include <stdlib.h>

enum { MEMORY_BEFORE_ACKNOWLEDGEMENT = 1 << 20 };

node *node_new(const node_world *world, void *context, int pid, double patience) {
    node *self = must_calloc(sizeof *self);
    *self = (node){.world = world,
                   .context = context,
                   .pid = pid,
                   .has_deadline = true,
                   .memory_limit = MEMORY_BEFORE_ACKNOWLEDGEMENT};
    world->alarm(context, patience);
    return self;
}

void node_free(node *self) {
    up_free(self);
    FOR_EACH(child_link, child, self->children) buffer_free(&child->spans.raw);
    buffer_free(&self->children);
    buffer_free(&self->routes);
    buffer_free(&self->trailer);
    blob_release(self->packed_settings);
    free(self);
}

bool node_is_configured(const node *self) {
    return self->packed_settings.data != NULL;
}

static bool is_cut_off(const node *self) {
    return !self->children.size && self->children_fell_silent;
}

standing node_standing(const node *self) {
    return (standing){self->attempt >> WIRE_TERM_SHIFT, self->is_orphaned, is_cut_off(self),
                      self->unacknowledged_size, self->memory_limit};
}

void links_send(node *self, uint64_t link, int lane, wire_any frame, blob body) {
    self->trailer.size = 0;
    wire_encode(&self->trailer, frame);
    self->world->send(self->context, link, lane, buffer_slice(&self->trailer), body);
}

/* Children */

child_link *links_child(const node *self, int64_t host) {
    FOR_EACH(child_link, child, self->children) {
        if (child->host == host) return child;
    }
    return NULL;
}

static child_link *child_on(const node *self, uint64_t link) {
    FOR_EACH(child_link, child, self->children) {
        if (child->link == link) return child;
    }
    return NULL;
}

static void forget_child(node *self, child_link *child) {
    if (child->link) self->world->close(self->context, child->link);
    buffer_free(&child->spans.raw);
    buffer_remove(&self->children, child, sizeof *child);
}

static void drop_child(node *self, child_link *child, int error) {
    if (child->accepted && child->host >= 0) self->children_fell_silent = error == ETIME;
    node_push(self, NEW_DROPPED(child->host, child->attempt, error), (blob){0});
    forget_child(self, child);
}

static void dial_child(node *self, const msg_child *wanted) {
    child_link *older = links_child(self, wanted->host);
    if (older && older->attempt >= wanted->attempt) return;
    if (older) forget_child(self, older);
    child_link added = {.host = wanted->host,
                        .attempt = wanted->attempt,
                        .timeout = wanted->timeout,
                        .dial = self->world->dial(self->context, wanted)};
    buffer_append(&self->children, &added, sizeof added);
}

void links_dial(node *self, wire_list parts) {
    for (wire_any part; wire_next(&parts, &TYPE_PART, &part);) {
        if (part.type->tag != TAG_CHILDREN) continue;
        wire_list children = read_children(part).children;
        for (msg_child wanted; next_child(&children, &wanted);) dial_child(self, &wanted);
    }
}

void node_dialled(node *self, uint64_t dial, uint64_t link, int error) {
    FOR_EACH(child_link, child, self->children) {
        if (child->dial != dial || self->has_left) continue;
        child->dial = 0;
        child->link = link;
        if (link) {
            wire_any greeting = NEW_AS_PARENT(self->host, child->host, child->attempt);
            self->world->expect(self->context, link, child->timeout);
            links_send(self, link, WIRE_CONTROL, NEW_HELLO(WIRE_VERSION, greeting),
                       self->packed_settings);
        } else {
            drop_child(self, child, error);
        }
        return;
    }
    if (link) self->world->close(self->context, link);
}

void links_dismiss(node *self, msg_dismiss order) {
    self->refuses_deputies |= !order.child;
    child_link *child = links_child(self, order.child);
    if (!child) return;
    if (child->link)
        links_send(self, child->link, WIRE_CONTROL, NEW_DISMISSED(order.reason), (blob){0});
    forget_child(self, child);
}

static void on_accepted(node *self, child_link *child, msg_accepted accepted) {
    child->accepted = true;
    self->world->expect(self->context, child->link, self->settings.link_silence);
    slice ours = self->world->ip(self->context, child->link, false);
    slice theirs = self->world->ip(self->context, child->link, true);
    node_push(self, NEW_LINKED(child->host, child->attempt, accepted.pid, ours, theirs), (blob){0});
}

static void from_child(node *self, child_link *child, wire_any frame, blob body) {
    int tag = frame.type->tag;
    if (child->accepted && tag == TAG_REPLIES)
        up_replies(self, read_replies(frame).replies);
    else if (child->accepted && tag == TAG_PUSHES)
        up_pushes(self, read_pushes(frame).pushes, body);
    else if (!child->accepted && tag == TAG_ACCEPTED)
        on_accepted(self, child, read_accepted(frame));
    else
        drop_child(self, child, tag == TAG_REFUSED ? ESTALE : EBADMSG);
}

static void tell_children(node *self, int lane, wire_any frame) {
    FOR_EACH(child_link, child, self->children) {
        if (child->link) links_send(self, child->link, lane, frame, (blob){0});
    }
}

/* The parent */

static void set_deadline(node *self, double seconds) {
    self->has_deadline = true;
    self->is_adrift = false;
    self->rest_of_wait = 0;
    self->world->alarm(self->context, seconds);
}

void links_in_sync(node *self) {
    self->in_sync = true;
    self->rest_of_wait = 0;
    if (self->has_deadline) self->world->alarm(self->context, INFINITY);
    self->has_deadline = self->is_adrift = self->is_orphaned = false;
}

static void close_uplink(node *self) {
    if (self->uplink) self->world->close(self->context, self->uplink);
    self->uplink = 0;
    self->in_sync = false;
}

static void become_orphan(node *self, double patience) {
    self->in_sync = false;
    if (self->is_orphaned) return;
    self->is_orphaned = true;
    tell_children(self, WIRE_CONTROL, NEW_ORPHANED(0));
    set_deadline(self, patience);
}

static void lose_parent(node *self, int error) {
    const msg_host_settings *settings = &self->settings;
    double patience = settings->patience_for_parent;
    bool was_mother = self->parent == WIRE_MOTHER;
    close_uplink(self);
    if (self->is_orphaned || self->is_adrift) return;
    /* Only silence suggests that this host is cut off, and the job goes on without it. Otherwise
     * nothing but her absence can keep her from linking it again. */
    bool was_near_mother = was_mother || (!self->parent && settings->mother_is_on_root);
    if (self->is_kept && (was_near_mother || error != ETIME)) {
        /* The silence has been part of the wait. */
        double wait = settings->orphan_timeout - (error == ETIME ? settings->link_silence : 0);
        if (wait < settings->patience_adrift) wait = settings->patience_adrift;
        become_orphan(self, wait < patience ? wait : patience);
        self->rest_of_wait = wait - patience;
    } else if (!self->has_deadline) {
        /* If she is alive she redials a broken link at once. */
        double wait = was_mother ? settings->patience_for_mother : patience;
        set_deadline(self, error != ETIME && wait < patience ? wait : patience);
        self->rest_of_wait = wait - patience;
    }
}

static void leave(node *self, enum departure why, slice reason) {
    self->has_left = true;
    self->world->alarm(self->context, INFINITY);
    self->world->leave(self->context, why, reason);
    close_uplink(self);
}

void node_alarm(node *self) {
    if (self->has_left || !self->has_deadline) return;
    if (self->rest_of_wait > 0 && !is_cut_off(self)) {
        set_deadline(self, self->rest_of_wait);
        return;
    }
    /* Orphans have clocks of their own. */
    if (!self->is_orphaned) tell_children(self, WIRE_CONTROL, NEW_ADRIFT(0));
    leave(self, node_is_configured(self) ? MOTHER_LOST : NEVER_LINKED, (slice){0});
}

static void from_parent(node *self, wire_any frame, blob body) {
    bool is_sound = true;
    self->children_fell_silent = false;
    switch (frame.type->tag) {
    case TAG_ORPHANED:
        become_orphan(self, self->settings.orphan_timeout);
        break;
    case TAG_REQUEST:
        is_sound = down_request(self, read_request(frame), body);
        break;
    case TAG_SYNC:
        is_sound = down_sync(self, read_sync(frame));
        break;
    case TAG_BYE:
        /* Behind whatever is still on its way to the hosts' clients. */
        tell_children(self, WIRE_DATA, frame);
        leave(self, JOB_ENDED, (slice){0});
        break;
    case TAG_ADRIFT:
        /* Each host above says so again as it leaves. */
        if (self->is_adrift || self->is_orphaned) break;
        tell_children(self, WIRE_CONTROL, frame);
        set_deadline(self, self->settings.patience_adrift);
        self->is_adrift = true;
        break;
    case TAG_DISMISSED:
        leave(self, DISMISSED, read_dismissed(frame).reason);
        break;
    default:
        is_sound = false;
    }
    if (!is_sound) lose_parent(self, EBADMSG);
}

static bool take_settings(node *self, int64_t host, blob packed) {
    if (node_is_configured(self)) return host == self->host;
    if (host < 0 || host >= INT32_MAX - 1 ||
        !wire_decode(blob_slice(packed), &TYPE_HOST_SETTINGS, &self->settings))
        return false;
    self->host = host;
    self->packed_settings = blob_share(packed);
    if (self->settings.memory_limit > 0) node_limit_memory(self, self->settings.memory_limit);
    self->world->configure(self->context, host, &self->settings);
    return true;
}

static bool is_deputy(int64_t term) {
    return term % WIRE_TERM_STEP != 0;
}

/* A deputy yields to the one that she stands in for, and has no say over a host that is led. */
static bool may_dismiss(const node *self, int64_t term) {
    int64_t our_term = node_standing(self).term;
    if (!is_deputy(term)) return term / WIRE_TERM_STEP >= our_term / WIRE_TERM_STEP;
    return term >= our_term && !self->refuses_deputies && (self->is_orphaned || term == our_term);
}

/* The link stays open, so that its end tells the dialler that the tasks are gone. */
static bool heed_dismissal(node *self, uint64_t link, int64_t term) {
    if (!may_dismiss(self, term)) return false;
    links_send(self, link, WIRE_CONTROL, NEW_ACCEPTED(self->pid), (blob){0});
    leave(self, DISMISSED, slice_of("the job gave this host up while it was out of reach"));
    return true;
}

/* Returns whether the link is to be kept. */
static bool from_new_link(node *self, uint64_t link, wire_any frame, blob body) {
    if (frame.type->tag != TAG_HELLO) return false;
    wire_any greeting = read_hello(frame).greeting;
    if (greeting.type->tag != TAG_AS_PARENT) return false;
    msg_as_parent parent = read_as_parent(greeting);
    int64_t term = parent.attempt >> WIRE_TERM_SHIFT, our_term = node_standing(self).term;
    if (parent.child < 0) return heed_dismissal(self, link, term);
    if (term < our_term || (is_deputy(term) && self->refuses_deputies)) {
        wire_any refusal = NEW_REFUSED(slice_of("a later mother superior leads the job"));
        links_send(self, link, WIRE_CONTROL, refusal, (blob){0});
        return false;
    }
    if (parent.attempt <= self->attempt || !take_settings(self, parent.child, body)) return false;
    close_uplink(self);
    if (term > our_term && self->is_kept) become_orphan(self, self->settings.orphan_timeout);
    /* It has been heard from, so the Sync is on its way. */
    if (!self->is_orphaned) set_deadline(self, self->settings.patience_for_parent);
    self->uplink = link;
    self->parent = parent.parent;
    self->attempt = parent.attempt;
    self->world->expect(self->context, link, self->settings.link_silence);
    links_send(self, link, WIRE_CONTROL, NEW_ACCEPTED(self->pid), (blob){0});
    return true;
}

void node_frame(node *self, uint64_t link, wire_any frame, blob body) {
    if (self->has_left) return;
    child_link *child = link == self->uplink ? NULL : child_on(self, link);
    if (link == self->uplink)
        from_parent(self, frame, body);
    else if (child)
        from_child(self, child, frame, body);
    else if (!from_new_link(self, link, frame, body))
        self->world->close(self->context, link);
}

void node_closed(node *self, uint64_t link, int error) {
    child_link *child = child_on(self, link);
    if (child)
        drop_child(self, child, error);
    else if (link == self->uplink)
        lose_parent(self, error);
}
