/* Making the host, and giving it its settings. */
#include "host/names.h"
#include "host/state.h"
#include <stdlib.h>
#include <unistd.h>

host *host_new(event_loop *loop, node *node, const char *job, const char *folder, int null) {
    host *self = must_calloc(sizeof *self);
    self->loop = self->offloader.loop = loop;
    self->node = node;
    self->job = job;
    self->folder = folder;
    self->spool = (spool){.offloader = &self->offloader, .folder = folder};
    self->null = null;
    self->pid = getpid();
    return self;
}

void host_configure(host *self, int64_t index, const msg_host_settings *settings) {
    self->index = index;
    self->settings = settings;
    self->name = names_find(settings->names, index);
    environment_set(&self->environment, environ, settings);
}

void host_configure_again(host *self, const msg_host_settings *settings) {
    self->settings = settings;
    self->repair.is_due = true;
    /* A host that the job has grown by was not among its parent's names. */
    if (!*self->name) {
        free(self->name);
        self->name = names_find(settings->names, self->index);
    }
    environment_set(&self->environment, environ, settings);
}
