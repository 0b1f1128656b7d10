#include "copy/wanted.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "copy/expand.h"

struct wanted_sources {
    char *const *next; /* the first source that may still come: they are sent in order */
    bool are_several;
    char host[];
};

wanted_sources *wanted_create(char *const *sources, const char *host) {
    size_t size = strlen(host) + 1;
    wanted_sources *self = allocated(malloc(sizeof *self + size));
    self->next = sources;
    self->are_several = sources[0] && sources[1];
    memcpy(self->host, host, size);
    return self;
}

/* Whether it is "~" or "~user", whose name only the host knows. */
static bool is_home(const char *source) {
    const char *rest = source + strcspn(source, "/");
    return *source == '~' && !rest[strspn(rest, "/")];
}

static bool fits(const char *source, const archive_record *root, const source_claims *claims) {
    path_buffer name = path_name(source);
    bool is_folder = root->kind == RECORD_FOLDER;
    if (is_dot_or_dot_dot(name.text)) return claims->only_contents && is_folder;
    if (claims->only_contents) return false;
    if (strcmp(name.text, root->name) == 0) return true;
    if (is_home(source)) return is_folder && *root->name != '.';
    /* A pattern's matches always count as several. */
    return has_wildcard(source) && !claims->is_alone &&
           fnmatch(name.text, root->name, FNM_PERIOD) == 0;
}

static bool names_dest(const char *start, const char *source, const path_marks *dest) {
    path_buffer path = path_concat(start, source), real;
    if (!replace_tilde(&path)) return false;
    path_marks marks = {0};
    path_mark(path.text, realpath(path.text, real.text) ? real.text : "", &marks);
    return path_marks_meet(dest, marks.bytes, marks.length);
}

/* A host that lacks our working folder takes a relative path from its home. */
static bool is_own_path(const char *source, const path_marks *dest) {
    return names_dest("", source, dest) || (*source != '/' && names_dest("~/", source, dest));
}

bool wanted_accepts(wanted_sources *self, const archive_record *root, source_claims *claims,
                    const path_marks *dest) {
    for (; *self->next; self->next++) {
        path_buffer source = path_concat(*self->next, "");
        if (!replace_host(&source, self->host) || !fits(source.text, root, claims)) continue;
        bool is_pattern = has_wildcard(source.text);
        if (!is_pattern) self->next++;
        claims->is_dest = claims->is_dest && is_own_path(source.text, dest);
        return self->are_several ? !claims->is_alone : claims->is_alone || is_pattern;
    }
    return false;
}
