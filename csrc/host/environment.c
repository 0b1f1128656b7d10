#include "host/environment.h"
#include "host/blocks.h"
#include <fnmatch.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static buffer as_block(wire_list strings) {
    buffer block = {0};
    for (slice each; wire_next(&strings, &TYPE_STR, &each);) block_add(&block, each);
    return block;
}

static bool is_named(const buffer *patterns, slice variable) {
    slice rest = buffer_slice(patterns), name;
    if (!rest.size || !slice_split(&variable, '=', &name)) return false;
    char *text = slice_text(name);
    bool matches = false;
    for (slice pattern; !matches && slice_split(&rest, 0, &pattern);)
        matches = !fnmatch(pattern.data, text, 0);
    free(text);
    return matches;
}

/* A static program has no name service, so only the plain file can stand in for HOME. */
static char *find_home(slice variables) {
    slice home = block_lookup(variables, "HOME");
    if (home.size) return slice_text(home);
    FILE *users = fopen("/etc/passwd", "re");
    const struct passwd *user = NULL;
    while (users && (user = fgetpwent(users)) && user->pw_uid != getuid()) continue;
    char *found = slice_text(slice_of(user && *user->pw_dir ? user->pw_dir : "/nonexistent"));
    if (users) (void)fclose(users);
    return found;
}

void environment_set(environment *self, char **variables, const msg_host_settings *settings) {
    buffer_free(&self->own);
    buffer_free(&self->pinned);
    self->pinned = as_block(settings->pinned);
    buffer dropped = as_block(settings->dropped), spared = as_block(settings->spared);
    for (; *variables; variables++) {
        slice each = slice_of(*variables);
        if (!is_named(&dropped, each) || is_named(&spared, each)) block_add(&self->own, each);
    }
    slice added = settings->added;
    for (slice each; slice_split(&added, 0, &each);) block_add(&self->own, each);
    if (!self->home) self->home = find_home(buffer_slice(&self->own));
    buffer_free(&dropped);
    buffer_free(&spared);
}

void environment_close(environment *self) {
    buffer_free(&self->own);
    buffer_free(&self->pinned);
    free(self->home);
}

void environment_share(const environment *self, const msg_program *program, buffer *into) {
    buffer_reserve(into, self->own.size + program->exported.size + program->variables.size);
    buffer_append_slice(into, buffer_slice(&self->own));
    slice exported = program->exported;
    for (slice each; slice_split(&exported, 0, &each);)
        if (!is_named(&self->pinned, each)) block_add(into, each);
    buffer_append_slice(into, program->variables);
}
