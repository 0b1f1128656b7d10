#include "host/names.h"
#include "messages.h"
#include <stdio.h>

/* Beyond any job that mother superior allows. */
enum { LONGEST_PART = 1024, MOST_LINES = 1 << 22 };

static bool is_sound(const msg_name_run *run) {
    return run->count >= 0 && run->count <= MOST_LINES && run->slots >= 0 &&
           run->slots <= MOST_LINES && run->width >= 0 && run->width < LONGEST_PART &&
           run->number >= 0 && run->number <= INT64_MAX - run->count &&
           run->prefix.size + run->suffix.size < LONGEST_PART;
}

static void append_name(buffer *into, const msg_name_run *run, int64_t offset) {
    buffer_append_slice(into, run->prefix);
    if (run->width)
        into->size += snprintf(buffer_reserve(into, LONGEST_PART), LONGEST_PART, "%0*lld",
                               (int)run->width, (long long)run->number + offset);
    buffer_append_slice(into, run->suffix);
}

char *names_find(wire_list runs, int64_t host) {
    buffer name = {0};
    for (msg_name_run run; host >= 0 && next_name_run(&runs, &run) && is_sound(&run);) {
        if (host < run.count) append_name(&name, &run, host);
        host -= run.count;
    }
    buffer_append(&name, "", 1);
    return name.data;
}

/* A host's line among all the names, and how many of its slots have yet to be listed. */
typedef struct {
    size_t start, size;
    int64_t left;
} line;

static bool make_lines(wire_list runs, buffer *names, buffer *lines) {
    int64_t total = 0;
    for (msg_name_run run; next_name_run(&runs, &run);) {
        if (!is_sound(&run) || (total += run.count * (run.slots ? run.slots : 1)) > MOST_LINES)
            return false;
        for (int64_t host = 0; host < run.count; host++) {
            line made = {.start = names->size, .left = run.slots};
            append_name(names, &run, host);
            buffer_append(names, "\n", 1);
            made.size = names->size - made.start;
            buffer_append(lines, &made, sizeof made);
        }
    }
    return true;
}

static void list_host(line *host, int64_t count, const buffer *names, buffer *into) {
    for (; count; count--, host->left--) buffer_append(into, names->data + host->start, host->size);
}

static bool list_in_order(wire_list order, const buffer *names, buffer *lines, buffer *into) {
    for (msg_deal deal; next_deal(&order, &deal);) {
        if (!lines->data || deal.first < 0 || deal.end > (int64_t)COUNT_OF(line, *lines))
            return false;
        for (int64_t index = deal.first; index < deal.end; index++) {
            line *host = (line *)lines->data + index;
            if (deal.count < 1 || deal.count > host->left) return false;
            list_host(host, deal.count, names, into);
        }
    }
    FOR_EACH(line, host, *lines) list_host(host, host->left, names, into);
    return true;
}

bool names_list_slots(wire_list runs, wire_list order, buffer *into) {
    buffer names = {0}, lines = {0};
    bool is_listed = make_lines(runs, &names, &lines) && list_in_order(order, &names, &lines, into);
    buffer_free(&names);
    buffer_free(&lines);
    return is_listed;
}
