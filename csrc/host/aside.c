/* Keeps the output file of a failed attempt from being overwritten by the next. */
#include "host/task.h"
#include "host/template.h"
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    chore chore;
    host *host;
    int64_t number;
    char *path;
    directory cwd;
    int error;
} renaming;

static int rename_in(int folder, const char *path) {
    struct stat found;
    if (fstatat(folder, path, &found, 0) || !S_ISREG(found.st_mode)) return 0;
    buffer name = {0};
    int attempt = 0;
    do {
        name.size = 0;
        buffer_print(&name, "%s.attempt%d%c", path, ++attempt, 0);
    } while (!fstatat(folder, name.data, &found, AT_SYMLINK_NOFOLLOW));
    int error = renameat(folder, path, folder, name.data) ? errno : 0;
    buffer_free(&name);
    return error == ENOENT ? 0 : error;
}

static void rename_file(chore *base) {
    renaming *self = (renaming *)base;
    int folder = directory_open(&self->cwd);
    self->error = rename_in(folder, self->path);
    if (folder >= 0) close(folder);
}

static void reply(chore *base) {
    renaming *self = (renaming *)base;
    host_answer(self->host, self->number,
                self->error ? NEW_TROUBLE(self->host->index, self->error) : (wire_any){0});
    free(self->path);
    free(self->cwd.path);
    free(self);
}

void output_set_aside(host *self, const errand *order) {
    msg_set_aside wanted = read_set_aside(order->order);
    buffer path = {0};
    template_fill(&path, wanted.template, &(template_values){.job = self->job, .host = self->name});
    buffer_append(&path, "", 1);
    renaming *made = must_calloc(sizeof *made);
    *made = (renaming){.chore = {.work = rename_file, .done = reply},
                       .host = self,
                       .number = order->number,
                       .path = path.data,
                       .cwd = directory_choose(self, wanted.cwd, wanted.if_cwd_missing)};
    offload(&self->offloader, &made->chore);
}
