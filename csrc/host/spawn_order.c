/* The bounds here keep all later arithmetic from overflowing. */
#include "host/spawn_order.h"
#include "host/blocks.h"
#include <string.h>

enum { MOST_TASKS = 1 << 21 };

static bool is_within(int64_t number, int64_t least, int64_t most) {
    return number >= least && number <= most;
}

static bool is_small(int64_t number) {
    return is_within(number, -(1LL << 56), 1LL << 56);
}

static bool is_path(slice text) {
    return !text.size || !memchr(text.data, 0, text.size);
}

bool next_own_share(wire_list *parts, msg_share *share) {
    for (wire_any part; wire_next(parts, &TYPE_PART, &part);) {
        if (part.type->tag != TAG_SHARE) continue;
        *share = read_share(part);
        return true;
    }
    return false;
}

static bool is_sound_share(const msg_share *share) {
    return is_within(share->count, 0, MOST_TASKS) && is_small(share->index) &&
           is_small(share->slot) && is_within(share->stride, -INT32_MAX, INT32_MAX) &&
           is_within(share->step, 0, MOST_TASKS) && is_within(share->skip, 0, MOST_TASKS) &&
           share->width > 0 && block_is_whole(share->argv) && block_is_whole(share->variables);
}

static bool read_other_parts(spawn_order *self, wire_list parts) {
    for (wire_any part; wire_next(&parts, &TYPE_PART, &part);) {
        if (part.type->tag == TAG_GRANT) self->grant = read_grant(part);
        if (part.type->tag == TAG_SERIES) self->series = read_series(part);
    }
    wire_list commands = self->series.commands;
    self->is_series = commands.count > 0;
    for (msg_command each; next_command(&commands, &each);)
        if (!block_is_whole(each.argv) || !block_is_whole(each.variables) || !is_path(each.output))
            return false;
    return !self->is_series || (int64_t)self->series.commands.count == self->count;
}

static bool is_sound_world(const msg_world *world) {
    wire_list hosts = world->hosts;
    int64_t count = 0;
    for (msg_range range; next_range(&hosts, &range);)
        if (!is_within(range.first, 0, MOST_TASKS) ||
            !is_within(range.end, range.first, MOST_TASKS) ||
            (count += range.end - range.first) > MOST_TASKS)
            return false;
    return true;
}

bool spawn_order_read(spawn_order *self, const errand *order) {
    const msg_program *program = &self->program;
    const msg_seat *seat = &self->spawn.seat.value;
    self->spawn = read_spawn(order->order);
    if (!wire_decode(blob_slice(order->body), &TYPE_PROGRAM, &self->program)) return false;
    wire_list parts = order->parts;
    for (msg_share share; next_own_share(&parts, &share);)
        if (!is_sound_share(&share) || (self->count += share.count) > MOST_TASKS) return false;
    return read_other_parts(self, order->parts) && is_small(self->spawn.base) &&
           is_within(self->spawn.credit, 0, INT32_MAX) &&
           is_within(seat->local_rank, 0, MOST_TASKS) &&
           is_within(seat->local_size, 0, MOST_TASKS) &&
           is_within(program->options.cpus, 0, INT32_MAX) &&
           is_within(program->options.gpus, 0, INT32_MAX) && block_is_whole(program->argv) &&
           block_is_whole(program->exported) && block_is_whole(program->variables) &&
           block_is_whole(program->variable_templates) && is_path(program->cwd) &&
           block_is_whole(program->defaults) && is_sound_world(&program->options.world.value) &&
           is_path(program->options.output);
}
