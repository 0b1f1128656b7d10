/* Turns a Spawn into a launch and its tasks, each with its variables, devices and output file. */
#include "constants.h"
#include "host/blocks.h"
#include "host/devices.h"
#include "host/pbs_variables.h"
#include "host/pmix.h"
#include "host/spawn_order.h"
#include "host/takeover.h"
#include "host/task.h"
#include "host/template.h"
#include <errno.h>

/* What is needed only while a launch's tasks are being made. */
typedef struct {
    spawn_order order; /* of whose series each task takes the next command */
    launch *launch;
    const task *model; /* that the tasks are to be like */
    buffer gpus;
    int64_t gpu_count, cpu_count;
    int pmix_error;
    template_values values; /* those that all its tasks share */
} plan;

/* What the tasks share */

/* Our place among the launch's hosts. */
static int64_t host_rank(const host *self, wire_list hosts) {
    int64_t before = 0;
    for (msg_range range; next_range(&hosts, &range); before += range.end - range.first)
        if (range.first <= self->index && self->index < range.end)
            return before + self->index - range.first;
    return 0;
}

static template_values shared_values(const host *owner, const plan *from) {
    const msg_world *world = &from->order.program.options.world.value;
    int64_t neighbours = world->is_on_one_machine ? from->order.spawn.size : from->order.count;
    return (template_values){.job = owner->job,
                             .host = owner->name,
                             .folder = owner->folder,
                             .host_index = owner->index,
                             .host_rank = host_rank(owner, world->hosts),
                             .is_crowded = world->has_pmix && neighbours > cpus_available()};
}

static void offer_pmix(plan *self) {
    pmix_service *made =
        pmix_open(self->launch, &self->order.program.options.world.value, self->values.host_rank);
    self->launch->pmix = made;
    self->pmix_error = made ? 0 : errno;
    if (!made) return;
    self->values.pmix_port = pmix_port(made);
    self->values.pmix_folder = pmix_folder(made);
}

static void take_surroundings(launch *self, const plan *from) {
    const environment *hosts = &self->host->environment;
    const msg_program *program = &from->order.program;
    const task *model = from->model;
    if (!model) {
        self->cwd = directory_choose(self->host, program->cwd, program->if_cwd_missing);
        template_fill(&self->variables, program->defaults, &from->values);
        environment_share(hosts, program, &self->variables);
        if (program->cwd.size && *program->cwd.data == '~')
            buffer_print(&self->variables, "PWD=%s%c", self->cwd.path, 0);
        return;
    }
    self->cwd = directory_copy(&model->launch->cwd);
    self->cwd.if_missing = WIRE_CWD_OR_ANY;
    if (!self->cwd.fallback) self->cwd.fallback = hosts->home;
    buffer_append_slice(&self->variables, buffer_slice(&model->launch->variables));
    buffer_append_slice(&self->variables, buffer_slice(&model->variables));
    buffer_append_slice(&self->variables, program->variables);
    /* A name without "=" removes it: the model's place in an MPI world is not this task's. */
    buffer_append(&self->variables, WORLD_VARIABLES, sizeof WORLD_VARIABLES - 1);
    buffer_print(&self->variables, "TM_TASK=%lld%c", (long long)self->base, 0);
}

static launch *make_launch(host *owner, const plan *from, int64_t request) {
    const msg_program *program = &from->order.program;
    const msg_options *options = &program->options;
    launch *self = launch_new(owner, from->order.spawn.base, request);
    self->is_logged = from->order.spawn.is_logged;
    self->is_helper = options->helper;
    self->reports_tails = options->reports_tails;
    self->has_pmi_sockets = options->world.value.has_pmi1;
    self->has_terminal = options->terminal.present;
    self->window = options->terminal.value;
    self->leaves_running = options->leave_running;
    if (options->helper) block_add(&self->argv, slice_of("tm-sister"));
    buffer_append_slice(&self->argv, program->argv);
    take_surroundings(self, from);
    inheritance_plan(&self->inheritance, program->state.present ? &program->state.value : NULL);
    /* A terminal's session is a new login: Ctrl-C must work, even if the job is deaf to it. */
    if (self->has_terminal) self->inheritance.ignored = self->inheritance.blocked = 0;
    return self;
}

/* Each task's own */

/* Returns whether it has noted why the task cannot start. */
static bool refuse(const plan *self, int64_t index, int64_t local_size) {
    const msg_options *options = &self->order.program.options;
    const host *owner = self->launch->host;
    wire_items *outcomes = &self->launch->outcomes;
    size_t before = outcomes->count;
    if (options->gpus * local_size > self->gpu_count) {
        wire_add(outcomes, NEW_TOO_FEW(owner->index, index, true, options->gpus, local_size,
                                       self->gpu_count));
    } else if (options->cpus * local_size > self->cpu_count) {
        wire_add(outcomes, NEW_TOO_FEW(owner->index, index, false, options->cpus, local_size,
                                       self->cpu_count));
    } else if (self->pmix_error) {
        wire_add(outcomes, NEW_NOT_STARTED(owner->index, index, WIRE_AT_SETUP, self->pmix_error,
                                           slice_of("a PMIx server"), {0}));
    }
    self->launch->has_failures |= outcomes->count > before;
    return outcomes->count > before;
}

/* The positions of the devices of `tasks` tasks, from the `first`. Without any that were
 * `granted`, there are `each` for a task, from 0. */
static wire_items positions_for(const plan *self, wire_list granted, int64_t each, int64_t first,
                                int64_t tasks) {
    wire_items found = {0};
    if (self->order.is_series) first = 0;
    if (granted.count)
        each = (int64_t)granted.count / (self->order.is_series ? 1 : self->order.count);
    for (int64_t place = granted.count ? 0 : each * first; place < each * (first + tasks);
         place++) {
        int64_t position = place;
        wire_next(&granted, &TYPE_INT, &position);
        if (place >= each * first) wire_add_int(&found, position);
    }
    return found;
}

static void give_devices(task *made, const plan *from, int64_t local_rank) {
    const msg_options *options = &from->order.program.options;
    bool is_pooled = options->gpus_are_pooled;
    wire_items cpus = positions_for(from, from->order.grant.cpus, options->cpus, local_rank, 1);
    wire_items gpus = positions_for(from, from->order.grant.gpus, options->gpus,
                                    is_pooled ? 0 : local_rank, is_pooled ? from->order.count : 1);
    if (cpus.count) cpus_pick(wire_listed(&cpus), &made->cpus);
    if (gpus.count)
        gpus_pick(buffer_slice(&from->gpus), from->gpu_count, wire_listed(&gpus), &made->variables);
    buffer_free(&cpus.raw);
    buffer_free(&gpus.raw);
}

static void give_variables(task *made, const plan *from, slice own, const template_values *values) {
    const msg_options *options = &from->order.program.options;
    buffer *variables = &made->variables;
    if (!from->order.grant.gpus.count)
        gpus_narrow(buffer_slice(&made->host->environment.own), from->order.program.variables,
                    options->gpu_runs, values->slot, variables);
    const msg_host_settings *settings = made->host->settings;
    if (settings->is_under_openpbs)
        pbs_variables_add(variables, buffer_slice(&made->host->environment.own),
                          settings->slot_threads, &from->order.program, values);
    buffer_append_slice(variables, own);
    template_fill(variables, from->order.program.variable_templates, values);
    if (made->launch->has_pmi_sockets) buffer_print(variables, "PMI_FD=%d%c", PMI_CHANNEL, 0);
    if (!from->model) template_fill(variables, settings->variable_templates, values);
    if (!block_is_whole(buffer_slice(variables))) buffer_append(variables, "", 1);
}

static void add_task(plan *self, const msg_share *share, int64_t place, int64_t local_rank) {
    const host *owner = self->launch->host;
    const msg_options *options = &self->order.program.options;
    int64_t index = share->index + (share->step ? owner->index + place * share->step
                                                : owner->index * share->count + place);
    msg_seat seat = {index, self->order.spawn.size, local_rank, self->order.count};
    if (self->order.spawn.seat.present) seat = self->order.spawn.seat.value;
    msg_command own = {seat.rank, share->argv, share->variables, .output = {0}};
    if (next_command(&self->order.series.commands, &own)) seat.rank = own.rank;
    if (!own.output.size) own.output = options->output;
    if (refuse(self, index, seat.local_size)) return;

    task *made = task_new(self->launch, self->order.spawn.base + index, self->order.spawn.credit);
    template_values values = self->values;
    values.task = made->id;
    values.slot =
        share->slot + owner->index * share->stride + place % share->width * (share->skip + 1);
    values.rank = seat.rank;
    values.size = seat.size;
    values.local_rank = seat.local_rank;
    values.local_size = seat.local_size;
    made->rank = seat.rank;
    made->reads = options->terminal.present || options->stdin == WIRE_EVERY_RANK ||
                  options->stdin == seat.rank;
    buffer_append_slice(&made->argv, own.argv);
    give_variables(made, self, own.variables, &values);
    give_devices(made, self, local_rank);
    if (own.output.size) {
        buffer path = {0};
        template_fill(&path, own.output, &values);
        buffer_append(&path, "", 1);
        made->output = path.data;
        if (!options->output_is_own) appender_new(made);
    }
    bool waits = self->launch->starting++ && self->order.is_series;
    (waits ? series_add : pacing_add)(made);
}

void launch_spawn(host *self, const errand *order) {
    /* Left unanswered, its tasks are lost with this host, which is the truth. */
    if (self->is_shutting_down) return;
    plan made = {0};
    if (!spawn_order_read(&made.order, order)) {
        host_answer(self, order->number, NEW_TROUBLE(self->index, EINVAL));
        return;
    }
    const msg_options *options = &made.order.program.options;
    const task *model = options->like ? task_find(self, options->like) : NULL;
    if (model && model->launch) made.model = model;
    if (options->cpus) made.cpu_count = cpus_available();
    if (options->gpus || made.order.grant.gpus.count)
        made.gpu_count = gpus_find(buffer_slice(&self->environment.own), &made.gpus);
    folder_check(self);
    const msg_world *world = &options->world.value;
    made.values = shared_values(self, &made);
    made.launch = make_launch(self, &made, order->number);
    if (world->has_pmix) offer_pmix(&made);
    if (made.order.spawn.descriptor.size) takeover_note_spawn(self, order, made.order.program.argv);

    wire_list parts = order->parts;
    int64_t local_rank = 0;
    for (msg_share share; next_own_share(&parts, &share);)
        for (int64_t place = 0; place < share.count; place++)
            add_task(&made, &share, place, local_rank++);
    if (world->has_pmi1 || world->has_pmix)
        mpi_serve(made.launch, made.order.spawn.size, world->mapping);
    if (made.launch->waiting.first) series_begin(made.launch, made.order.series.patience);
    buffer_free(&made.gpus);
    launch_begin(made.launch);
}
