/* What a host makes of the job's settings and of a program: names, variables, GPUs and limits. */
#include "host/blocks.h"
#include "host/devices.h"
#include "host/environment.h"
#include "host/inheritance.h"
#include "host/names.h"
#include "support.h"

static void check_names(wire_list runs, wire_list order, int64_t host) {
    free(names_find(runs, host));
    /* A node file of millions of lines is valid, but slow. */
    wire_list rest = runs;
    for (msg_name_run run; next_name_run(&rest, &run);)
        if (run.count == 1000 || run.slots == 1000) return;
    buffer lines = {0};
    if (names_list_slots(runs, order, &lines))
        CHECK(!lines.size || lines.data[lines.size - 1] == '\n');
    buffer_free(&lines);
}

static void check_variables(const msg_host_settings *settings, const msg_program *program,
                            int64_t slot) {
    char *own[] = {"HOME=/home", "A=1", "CUDA_VISIBLE_DEVICES=4,,-1,5,GPU-6", "", NULL};
    environment hosts = {0};
    buffer shared = {0}, gpus = {0};
    environment_set(&hosts, own, settings);
    slice variables = buffer_slice(&hosts.own);
    gpus_narrow(variables, program->variables, program->options.gpu_runs, slot, &shared);
    environment_share(&hosts, program, &shared);
    CHECK(block_is_whole(buffer_slice(&shared)) || !block_is_whole(program->variables));
    if (block_lookup(variables, "CUDA_VISIBLE_DEVICES").data) gpus_find(variables, &gpus);
    wire_items positions = {.count = 1};
    wire_put_int(&positions.raw, slot);
    gpus_pick(buffer_slice(&gpus), slot % 4, wire_listed(&positions), &shared);
    buffer_free(&positions.raw);
    environment_close(&hosts);
    buffer_free(&shared);
    buffer_free(&gpus);
}

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
    slice choices = {data, size};
    int64_t place = choose(&choices);
    buffer packed[2] = {{0}, {0}};
    msg_host_settings settings;
    msg_program program;
    compose(&choices, &TYPE_PROGRAM, &packed[0]);
    compose(&choices, &TYPE_HOST_SETTINGS, &packed[1]);
    CHECK(wire_decode(buffer_slice(&packed[0]), &TYPE_PROGRAM, &program));
    CHECK(wire_decode(buffer_slice(&packed[1]), &TYPE_HOST_SETTINGS, &settings));
    check_names(settings.names, settings.order, place);
    check_variables(&settings, &program, place);
    inheritance planned;
    inheritance_plan(&planned, program.state.present ? &program.state.value : NULL);
    for (int i = 0; i < planned.limit_count; i++)
        CHECK(planned.limits[i].allowed.rlim_cur <= planned.limits[i].allowed.rlim_max);
    buffer_free(&packed[0]);
    buffer_free(&packed[1]);
    return 0;
}
