/* Whatever a host is ordered to do, and whatever its tasks do meanwhile, it answers each order
 * once, signals only the job's processes, and is empty at the job's end.
 *
 * Reaches: launch_spawn task_exec series_withdraw appender_take input_feed input_find_holders
 * Reaches: input_resize mpi_fence control_signal control_terminate control_suspend control_resume
 * Reaches: member_signal inspect_processes poll_adopted inspect_host output_set_aside stock_take
 * Reaches: takeover_settle takeover_brief series_recall task_credit spool_take pmi_receive */
#include "mock_host.h"
#include <sys/stat.h>

enum { SHORTEST_INPUT = 768 };

static const wire_type *const ORDERS[] = {
    &TYPE_CREDIT,   &TYPE_FEED,     &TYPE_FIND_HOLDERS, &TYPE_RESIZE, &TYPE_FENCE,
    &TYPE_SIGNAL,   &TYPE_SUSPEND,  &TYPE_TERMINATE,    &TYPE_RESUME, &TYPE_LIST_PROCESSES,
    &TYPE_ADOPT,    &TYPE_DESCRIBE, &TYPE_SET_ASIDE,    &TYPE_RECALL, &TYPE_TAKE_STOCK,
    &TYPE_REMEMBER, &TYPE_SETTLE,   &TYPE_BRIEF,        &TYPE_SPAWN,  &TYPE_ORDER};

static void add_parts(slice *choices, wire_items *parts) {
    static const wire_type *const PARTS[] = {&TYPE_SELECTION, &TYPE_REFUNDS, &TYPE_GRANT,
                                             &TYPE_SERIES,    &TYPE_SHARE,   &TYPE_PART};
    for (unsigned left = choose(choices) % 3; left--; parts->count++)
        compose(choices, PARTS[choose(choices) % 6], &parts->raw);
}

/* The text up to its last NUL. */
static slice as_block(slice text) {
    while (text.size && text.data[text.size - 1]) text.size--;
    return text;
}

static slice as_path(slice text) {
    return (slice){text.data, text.size ? strnlen(text.data, text.size) : 0};
}

/* Few inputs would pass the host's checks by chance. */
static void spawn(slice *choices) {
    unsigned shape = choose(choices), count = 1 + choose(choices) % 3, base = choose(choices) % 8;
    buffer composed = {0}, body = {0};
    msg_program program = {0};
    compose(choices, &TYPE_PROGRAM, &composed);
    CHECK(wire_decode(buffer_slice(&composed), &TYPE_PROGRAM, &program));
    slice *blocks[] = {&program.exported, &program.variables, &program.variable_templates,
                       &program.defaults};
    for (int i = 0; i < 4; i++) *blocks[i] = as_block(*blocks[i]);
    program.argv = shape & 1 ? as_block(program.argv) : BYTES("program\0word\0");
    program.cwd = as_path(program.cwd);
    program.options.output = shape & 2 ? BYTES("{host}/{rank}") : as_path(program.options.output);
    if (shape & 4) program.options.cpus = program.options.gpus = 0;
    if (shape & 8) {
        program.options.world.present = program.options.world.value.has_pmi1 = true;
        program.variable_templates = BYTES("A={task}{slot}{pmix_port}{pmix_folder}{brace}{\0");
    }
    wire_encode(&body, (wire_any){.type = &TYPE_PROGRAM, .value = &program});

    wire_items parts = {0}, commands = {0};
    wire_add(&parts, NEW_SHARE(.count = count, .index = -(int64_t)count, .width = 2));
    for (unsigned i = 0; i < count; i++)
        wire_add(&commands, NEW_COMMAND(.rank = i, .argv = BYTES("item\0")));
    if (shape & 16) wire_add(&parts, NEW_SERIES(wire_listed(&commands), 1));
    add_parts(choices, &parts);
    mock_order(NEW_SPAWN(.base = base, .size = count, .credit = shape & 32 ? 10 : 1 << 20,
                         .descriptor = {"", shape >> 6 & 1}, .is_logged = shape >> 7),
               wire_listed(&parts), buffer_slice(&body));
    buffer *owned[] = {&composed, &body, &parts.raw, &commands.raw};
    for (int i = 0; i < 4; i++) buffer_free(owned[i]);
}

/* An order to wait for years would rightly be obeyed. */
static bool is_endless(wire_any order) {
    if (order.type == &TYPE_SUSPEND) return read_suspend(order).warning_time > 1000;
    if (order.type == &TYPE_FINISH) return read_finish(order).grace > 1000;
    return order.type == &TYPE_TERMINATE && read_terminate(order).grace > 1000;
}

static void adopt(slice *choices) {
    struct stat pids;
    CHECK(!stat("/proc/self/ns/pid", &pids));
    /* The made-up machine has one process outside the job, whose pid is 7. */
    int64_t task = choose(choices) % 16, pid = choose(choices) % 2 ? 7 : choose(choices);
    mock_order(NEW_ADOPT(task, pid, (int64_t)pids.st_ino), (wire_list){0}, (slice){0});
}

static void give_order(slice *choices) {
    buffer packed = {0}, body = {0};
    wire_items parts = {0};
    wire_any order;
    compose(choices, ORDERS[choose(choices) % (sizeof ORDERS / sizeof *ORDERS)], &packed);
    CHECK(wire_decode(buffer_slice(&packed), &TYPE_ORDER, &order));
    add_parts(choices, &parts);
    if (choose(choices) % 2)
        compose(choices, order.type == &TYPE_SPAWN ? &TYPE_PROGRAM : &TYPE_BYTES, &body);
    if (!is_endless(order)) mock_order(order, wire_listed(&parts), buffer_slice(&body));
    buffer_free(&packed);
    buffer_free(&body);
    buffer_free(&parts.raw);
}

/* libFuzzer favours short inputs, which would end before their tasks had done anything. So each
 * goes on with bytes that follow from it. */
static slice lengthen(const char *data, size_t size) {
    static buffer longer;
    longer.size = 0;
    buffer_append(&longer, data, size);
    unsigned seed = 0;
    for (size_t i = 0; i < size; i++) seed = 31 * seed + (unsigned char)data[i];
    while (longer.size < SHORTEST_INPUT) buffer_append(&longer, &(char){(char)rand_r(&seed)}, 1);
    return buffer_slice(&longer);
}

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
    slice choices = lengthen(data, size);
    mock_begin(&choices, choose(&choices) % 2);
    for (int steps = 0; choices.size && steps < 200; steps++) {
        unsigned step = choose(&choices);
        if (step % 8 == 0)
            spawn(&choices);
        else if (step % 32 == 1)
            adopt(&choices);
        else if (step % 8 < 4)
            give_order(&choices);
        else
            mock_event();
        if (step & 24) mock_pass(step & 32 ? 0.2 : 0.003);
    }
    mock_end();
    return 0;
}
