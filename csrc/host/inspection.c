/* What /proc says about processes and about this host. */
#include "host/census.h"
#include "host/devices.h"
#include "host/shell.h"
#include "host/task.h"
#include <errno.h>
#include <string.h>
#include <sys/utsname.h>

enum { LONGEST_COMMAND = 4096 };

bool inspect_memory(int pid, int64_t *resident, int64_t *locked) {
    buffer status = {0};
    bool is_there = procfs_read_of(pid, "status", &status, SIZE_MAX);
    slice text = buffer_slice(&status);
    *resident = procfs_size(text, "VmRSS:");
    *locked = procfs_size(text, "VmLck:") + procfs_size(text, "VmPin:");
    buffer_free(&status);
    return is_there;
}

/* A sweep's shell has references to variables where people expect to see the values. */
static void show_values(const task *owner, buffer *text) {
    const buffer *argv = owner->launch && !owner->argv.size ? &owner->launch->argv : &owner->argv;
    slice line, shown = shell_shown(buffer_slice(argv), &line);
    const char *flag =
        shown.size && text->size ? memmem(text->data, text->size, "\0-c\0", 4) : NULL;
    if (!flag) return;
    size_t start = (size_t)(flag + 4 - text->data), size = text->size - start;
    bool is_whole = size == line.size, is_cut = size < line.size && text->size >= LONGEST_COMMAND;
    if (!(is_whole || is_cut) || memcmp(text->data + start, line.data, size) != 0) return;
    text->size = start;
    buffer_append(text, shown.data, shown.size < LONGEST_COMMAND ? shown.size : LONGEST_COMMAND);
}

static slice command_of(const process *each, const task *owner, buffer *text) {
    /* Reading a command line takes a lock that a process stuck in the kernel may hold. */
    if (each->state == 'D' || !procfs_read_of(each->pid, "cmdline", text, LONGEST_COMMAND))
        text->size = 0;
    while (text->size && !text->data[text->size - 1]) text->size--;
    if (owner) show_values(owner, text);
    for (size_t i = 0; i < text->size; i++)
        if (!text->data[i]) text->data[i] = ' ';
    return text->size ? buffer_slice(text) : slice_of(each->name);
}

/* Without a host, commands are just as the kernel has them. */
static void describe(const host *self, const buffer *members, wire_items *processes) {
    double now = ticks_since_boot(), rate = ticks_per_second();
    buffer text = {0};
    FOR_EACH(member, each, *members) {
        const process *known = &each->process;
        const task *owner = self ? task_find(self, each->task) : NULL;
        msg_process row = {.task = {each->task != 0, each->task},
                           .pid = known->pid,
                           .ppid = known->ppid,
                           .state = {known->state == 'z' ? "Z" : &known->state, 1},
                           .cpu = (double)known->cpu / rate,
                           .age = known->is_hidden ? 0 : (now - (double)known->start) / rate,
                           .command = command_of(known, owner, &text),
                           .is_foreign = member_is_foreign(each)};
        if (inspect_memory(known->pid, &row.resident, &row.locked) || known->is_hidden)
            wire_add(processes, (wire_any){.type = &TYPE_PROCESS, .value = &row});
    }
    buffer_free(&text);
}

void inspect_members(const buffer *members, wire_items *processes) {
    describe(NULL, members, processes);
}

void inspect_processes(host *self, const errand *order) {
    process own;
    /* Without a descriptor to spare, the list would be empty and wrong. */
    if (!process_read(self->pid, &own)) {
        host_answer(self, order->number, NEW_TROUBLE(self->index, errno));
        return;
    }
    selection wanted = selection_of(order);
    buffer members = {0};
    wire_items rows = {0};
    census_take(self, &wanted, &members);
    describe(self, &members, &rows);
    host_answer(self, order->number, NEW_PROCESSES(self->index, wire_listed(&rows)));
    buffer_free(&rows.raw);
    buffer_free(&members);
    buffer_free(&wanted.ranges);
}

void inspect_host(host *self, const errand *order) {
    struct utsname system;
    buffer memory = {0}, name = {0};
    if (uname(&system) || !procfs_read("/proc/meminfo", &memory, SIZE_MAX)) {
        host_answer(self, order->number, NEW_TROUBLE(self->index, errno));
    } else {
        buffer_print(&name, "%s %s %s %s %s", system.sysname, system.nodename, system.release,
                     system.version, system.machine);
        host_answer(self, order->number,
                    NEW_DESCRIPTION(self->index, buffer_slice(&name), cpus_available(),
                                    procfs_size(buffer_slice(&memory), "MemTotal:")));
    }
    buffer_free(&memory);
    buffer_free(&name);
}
