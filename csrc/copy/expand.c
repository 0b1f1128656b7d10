#include "copy/expand.h"

#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char HOST_FIELD[] = "{host}";

bool replace_host(path_buffer *path, const char *host) {
    size_t done = 0;
    for (char *field; (field = strstr(path->text + done, HOST_FIELD));) {
        if (!host || !*host) return false;
        *field = '\0';
        path_buffer start = path_concat(path->text, host);
        done = strlen(start.text);
        *path = path_concat(start.text, field + strlen(HOST_FIELD));
    }
    return true;
}

/* A static program cannot ask a name service, so this knows only the users in the file. */
static bool find_home(const char *user, path_buffer *home) {
    const char *ours = getenv("HOME"), *our_name = getenv("USER");
    if (ours && (!*user || (our_name && strcmp(user, our_name) == 0))) {
        *home = path_concat(ours, "");
        return true;
    }
    FILE *users = fopen("/etc/passwd", "re");
    if (!users) return false;
    const struct passwd *entry;
    while ((entry = fgetpwent(users)))
        if (*user ? strcmp(entry->pw_name, user) == 0 : entry->pw_uid == getuid()) break;
    if (entry) *home = path_concat(entry->pw_dir, "");
    (void)fclose(users);
    return entry != NULL;
}

bool replace_tilde(path_buffer *path) {
    if (path->text[0] != '~') return true;
    size_t length = strcspn(path->text, "/");
    path_buffer user = path_concat(path->text + 1, ""), home;
    user.text[length - 1] = '\0';
    if (find_home(user.text, &home)) {
        *path = path_concat(home.text, path->text + length);
        return true;
    }
    /* It may be a mere name. But a missing folder would be made, far from what was meant. */
    path_buffer first = path_concat("~", user.text);
    return path_exists(first.text) || (*user.text && !path->text[length]);
}

char *expand_path(const char *path, const copy_reporter *reporter) {
    path_buffer expanded = path_concat(path, "");
    if (!replace_host(&expanded, getenv("TM_HOST")))
        report_failure(reporter, NULL, "cannot replace {host}: TM_HOST is not set");
    else if (!replace_tilde(&expanded))
        report_failure(reporter, path, "no such user in /etc/passwd; give the full path");
    else
        return allocated(strdup(expanded.text));
    return NULL;
}

bool has_wildcard(const char *path) {
    return strpbrk(path, "*?[") != NULL;
}
