/* Whatever a job answers, libtm writes only to the outputs that it was given, and hands out each
 * event once. And whatever the job's hosts, its spans put each task where it was asked for. */
#include "libtm/session.h"
#include "support.h"

enum { MOST_REQUESTS = 7, MOST_PARTS = 8 };

typedef struct {
    session session;
    request_outputs outputs[MOST_REQUESTS];
    int requests;
    bool was_handed_out[1 + MOST_REQUESTS * MOST_PARTS];
} trial;

/* Each output has memory of its exact size, so that the sanitizer sees a byte too many. */
static void ask(trial *self, slice *choices) {
    if (self->requests == MOST_REQUESTS) return;
    enum request_kind kind = choose(choices) % (NUMBER + 1);
    int room = 1 + (int)(choose(choices) % MOST_PARTS);
    request_outputs outputs = {must_calloc(room * sizeof(tm_task_id)), must_calloc(room), room,
                               must_calloc(sizeof(int))};
    self->outputs[self->requests++] = outputs;
    int size = kind == SPAWN_MULTI || kind == SPAWN_EACH ? room : 1;
    request_release(ledger_add(&self->session.ledger, kind, size, outputs));
}

/* Random choices would seldom make an answer that fits its question. */
static void compose_answer(slice *choices, buffer *into) {
    const wire_type *const types[] = {&TYPE_ALL_PARTS, &TYPE_NUMBERS, &TYPE_NUMBER, &TYPE_TEXT,
                                      &TYPE_PARTS_DONE};
    const wire_type *type = types[choose(choices) % 5];
    wire_put_array(into, 3);
    wire_put_int(into, type == &TYPE_PARTS_DONE ? TAG_BULLETIN : TAG_SUCCEEDED);
    wire_put_int(into, choose(choices) % 8);
    compose(choices, type, into);
}

static void hear(trial *self, slice *choices, bool is_answer) {
    buffer trailer = {0}, settings = {0};
    if (is_answer)
        compose_answer(choices, &trailer);
    else
        compose(choices, &TYPE_FRAME, &trailer);
    compose(choices, &TYPE_JOB_SETTINGS, &settings);
    blob body = blob_copy(settings.data, settings.size - (choose(choices) == 1));
    wire_any frame;
    CHECK(wire_decode(buffer_slice(&trailer), &TYPE_FRAME, &frame));
    session_hear(&self->session, frame, body);
    blob_release(body);
    buffer_free(&trailer);
    buffer_free(&settings);
}

static void hand_out(trial *self) {
    if (!ledger_has_ready(&self->session.ledger)) return;
    int error;
    tm_event_t event = ledger_hand_out(&self->session.ledger, &error);
    CHECK(event > 0 && event <= self->session.ledger.last_event && !self->was_handed_out[event]);
    self->was_handed_out[event] = true;
}

static void check_placement(const layout *job, slice *choices) {
    tm_node_id where[32];
    int size = (int)(choose(choices) % 32), times_placed[32] = {0};
    for (int i = 0; i < size; i++) where[i] = (int)(choose(choices) % 24) - 1;
    wire_items spans = layout_place(job, where, size);
    wire_list rest = wire_listed(&spans);
    for (msg_span span; next_span(&rest, &span);) {
        msg_share share = read_share(span.part.value);
        for (int64_t task = span.first * share.count; task < span.end * share.count; task++) {
            int64_t host = task / share.count, index = share.index + task;
            int64_t slot = share.slot + host * share.stride + task % share.count % share.width;
            CHECK(index >= 0 && index < size && where[index] == slot);
            CHECK(layout_host_of(job, (int)slot) == host && !job->is_closed[host]);
            times_placed[index]++;
        }
    }
    for (int i = 0; i < size; i++) CHECK(times_placed[i] == !layout_refusal(job, where[i]));
    buffer_free(&spans.raw);
}

static void place_on_many_hosts(slice *choices) {
    wire_items slots = {0}, closed = {0};
    for (int host = 0; host < 8; host++) wire_add_int(&slots, choose(choices) % 4);
    wire_add_int(&closed, choose(choices) % 8);
    buffer packed = {0};
    wire_encode(&packed,
                NEW_JOB_SETTINGS(.slots = wire_listed(&slots), .closed = wire_listed(&closed)));
    blob settings = blob_copy(packed.data, packed.size);
    layout job = {0};
    CHECK(layout_read(&job, settings));
    check_placement(&job, choices);
    layout_free(&job);
    blob_release(settings);
    buffer_free(&packed);
    buffer_free(&slots.raw);
    buffer_free(&closed.raw);
}

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
    slice choices = {data, size};
    trial self = {.session.fd = -1};
    while (choices.size && !self.session.is_broken) {
        unsigned step = choose(&choices) % 8;
        if (step < 2) ask(&self, &choices);
        if (step >= 2 && step < 5) hear(&self, &choices, step > 2);
        if (step == 5) hand_out(&self);
        if (step == 6) check_placement(&self.session.layout, &choices);
        if (step == 7) place_on_many_hosts(&choices);
    }
    session_close(&self.session);
    for (int i = 0; i < self.requests; i++) {
        free(self.outputs[i].tids);
        free(self.outputs[i].bytes);
        free(self.outputs[i].number);
    }
    return 0;
}
