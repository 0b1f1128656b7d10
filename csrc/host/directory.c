#include "host/directory.h"
#include "host/blocks.h"
#include "host/state.h"
#include <fcntl.h>
#include <unistd.h>

static const char *new_folder(host *owner) {
    if (!owner->new_folder) {
        buffer path = {0};
        buffer_print(&path, "%s/tm-%s-%s%c", owner->environment.home, owner->job, owner->name, 0);
        owner->new_folder = path.data;
    }
    return owner->new_folder;
}

directory directory_choose(host *owner, slice path, int64_t if_missing) {
    const char *home = owner->environment.home;
    buffer whole = {0};
    if (slice_skip(&path, "~")) buffer_append_slice(&whole, slice_of(home));
    block_add(&whole, path);
    directory chosen = {.path = whole.data, .if_missing = if_missing};
    if (if_missing != WIRE_CWD_ONLY)
        chosen.fallback = if_missing == WIRE_CWD_OR_NEW ? new_folder(owner) : home;
    return chosen;
}

directory directory_copy(const directory *self) {
    return (directory){slice_text(slice_of(self->path)), self->fallback, self->if_missing};
}

int directory_open(const directory *self) {
    int folder = open(*self->path ? self->path : ".", O_PATH | O_CLOEXEC);
    return folder < 0 && self->fallback ? open(self->fallback, O_PATH | O_CLOEXEC) : folder;
}

void host_remove_unused_folder(const host *self) {
    if (self->new_folder) rmdir(self->new_folder);
}
