#include "libtm/layout.h"
#include "constants.h"
#include <stdlib.h>

/* Successive hosts on each of which `count` tasks take successive slots. */
typedef struct {
    int64_t first, end, count, first_index, first_slot, stride;
} stretch;

/* Gives the host the next `count` slots, of those that it has `left`. */
static void number_slots(layout *self, int host, int count, int *left) {
    for (left[host] -= count; count; count--) self->host_of[self->slots++] = host;
}

/* As in tm/_wire/numbering.py. `left` has room for a number for each host. */
static bool read_slots(layout *self, int *left) {
    wire_list widths = self->settings.slots, order = self->settings.order;
    int total = 0;
    for (int64_t width; wire_next(&widths, &TYPE_INT, &width); total += (int)width) {
        if (width < 0 || width > MAX_SLOTS - total) return false;
        left[self->hosts++] = (int)width;
    }
    self->host_of = must_calloc((total + 1) * sizeof(int));
    for (msg_deal deal; next_deal(&order, &deal);) {
        if (deal.first < 0 || deal.end > self->hosts) return false;
        for (int64_t host = deal.first; host < deal.end; host++) {
            if (deal.count < 1 || deal.count > left[host]) return false;
            number_slots(self, (int)host, (int)deal.count, left);
        }
    }
    for (int host = 0; host < self->hosts; host++) number_slots(self, host, left[host], left);
    return true;
}

bool layout_read(layout *self, blob settings) {
    layout_free(self);
    self->packed = blob_share(settings);
    if (!wire_decode(blob_slice(settings), &TYPE_JOB_SETTINGS, &self->settings)) return false;
    size_t hosts = self->settings.slots.count;
    self->is_closed = must_calloc((hosts + 1) * sizeof(bool));
    int *left = must_calloc((hosts + 1) * sizeof(int));
    bool is_sound = read_slots(self, left);
    free(left);
    if (!is_sound) return false;
    wire_list closed = self->settings.closed;
    for (int64_t host; wire_next(&closed, &TYPE_INT, &host);) {
        if (host < 0 || host >= self->hosts) return false;
        self->is_closed[host] = true;
    }
    return true;
}

void layout_free(layout *self) {
    blob_release(self->packed);
    free(self->host_of);
    free(self->is_closed);
    *self = (layout){0};
}

int layout_host_of(const layout *self, tm_node_id slot) {
    return slot < 0 || slot >= self->slots ? -1 : self->host_of[slot];
}

int layout_refusal(const layout *self, tm_node_id slot) {
    int host = layout_host_of(self, slot);
    return host < 0 ? TM_ENOTFOUND : self->is_closed[host] ? TM_ENOTCONNECTED : TM_SUCCESS;
}

int layout_open_slots(const layout *self, tm_node_id *into) {
    int count = 0;
    for (int slot = 0; slot < self->slots; slot++) {
        if (self->is_closed[self->host_of[slot]]) continue;
        if (into) into[count] = slot;
        count++;
    }
    return count;
}

/* Takes in the stretch of one more host, if the same formula fits it. */
static bool extend(stretch *self, const stretch *next) {
    int64_t hosts = self->end - self->first;
    int64_t stride = hosts == 1 ? next->first_slot - self->first_slot : self->stride;
    if (next->first != self->end || next->count != self->count ||
        next->first_index != self->first_index + hosts * self->count ||
        next->first_slot != self->first_slot + hosts * stride)
        return false;
    self->stride = stride;
    self->end++;
    return true;
}

static void add_span(wire_items *spans, const stretch *from) {
    if (!from->count) return;
    wire_any share = NEW_SHARE(.count = from->count, .width = from->count, .stride = from->stride,
                               .index = from->first_index - from->first * from->count,
                               .slot = from->first_slot - from->first * from->stride);
    wire_add(spans, NEW_SPAN(from->first, from->end, {true, share}));
}

wire_items layout_place(const layout *self, const tm_node_id *where, int size) {
    wire_items spans = {0};
    stretch current = {0};
    for (int index = 0, count; index < size; index += count) {
        count = 1;
        if (layout_refusal(self, where[index])) continue;
        int slot = where[index], host = layout_host_of(self, slot);
        while (index + count < size && where[index + count] == slot + count &&
               layout_host_of(self, slot + count) == host)
            count++;
        stretch next = {host, host + 1, count, index, slot, 0};
        if (extend(&current, &next)) continue;
        add_span(&spans, &current);
        current = next;
    }
    add_span(&spans, &current);
    return spans;
}
