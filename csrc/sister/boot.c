/* The command line of `serve` and `local`. */
#include "sister/boot.h"
#include "host/blocks.h"
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_JOB = 40, LONGEST_PREFIX = 12, MOST_SISTERS = 200000, DEFAULT_PATIENCE = 60 };

static bool parse_number(slice text, int least, int most, int *into) {
    int64_t number;
    if (!slice_to_number(text, &number) || number < least || number > most) return false;
    *into = (int)number;
    return true;
}

static bool parse_ports(boot *self, const char *text) {
    const char *dash = strchrnul(text, '-');
    return parse_number((slice){text, dash - text}, 0, UINT16_MAX, &self->first_port) &&
           parse_number(slice_of(*dash ? dash + 1 : text), self->first_port, UINT16_MAX,
                        &self->last_port);
}

/* It becomes part of a folder's name. */
static bool is_job(const char *text) {
    size_t size = 0;
    while (isalnum((unsigned char)text[size]) || text[size] == '-' || text[size] == '_') size++;
    return size && size <= LONGEST_JOB && !text[size];
}

bool boot_is_label(const char *text) {
    size_t size = 0;
    while ((unsigned char)text[size] > ' ') size++;
    return size && size <= LONGEST_LABEL && !text[size];
}

void boot_set_label(boot *self, const char *text) {
    (void)snprintf(self->whole_label, sizeof self->whole_label, "%s%s", self->label_prefix, text);
    self->label = self->whole_label;
}

void boot_number_label(boot *self, int index) {
    char number[12];
    (void)snprintf(number, sizeof number, "%d", index);
    boot_set_label(self, number);
}

static const char *parse_option(boot *self, const char *name, const char *value) {
    if (!strcmp(name, "--patience")) {
        char *end;
        self->patience = strtod(value, &end);
        return !*end && self->patience > 0 ? NULL : "--patience takes seconds";
    }
    if (!strcmp(name, "--label-prefix")) {
        self->label_prefix = value;
        return boot_is_label(value) && strlen(value) <= LONGEST_PREFIX ? NULL
                                                                       : "a prefix is a short word";
    }
    if (self->count) return "unknown option";
    if (!strcmp(name, "--port")) return parse_ports(self, value) ? NULL : "--port takes N or A-B";
    if (!strcmp(name, "--label"))
        self->label = value;
    else if (!strcmp(name, "--label-from"))
        self->label_variable = value;
    else if (!strcmp(name, "--listen"))
        self->listen = value;
    else if (!strcmp(name, "--attach-with"))
        self->attach_line = value;
    else
        return "unknown option";
    return NULL;
}

const char *boot_parse(boot *self, int argc, char **argv) {
    *self = (boot){.listen = "", .label_prefix = "", .patience = DEFAULT_PATIENCE};
    if (argc < 2 || !is_job(argv[1])) return "a job's id is letters and digits";
    self->job = argv[1];
    int next = 2;
    if (!strcmp(argv[0], "local")) {
        if (argc < 3 || !parse_number(slice_of(argv[next++]), 1, MOST_SISTERS, &self->count))
            return "COUNT is from 1 to 200000";
        self->listen = "127.0.0.1";
    }
    for (; next < argc; next++) {
        if (!self->count && !strcmp(argv[next], "--link-on-stdio")) {
            self->links_on_stdio = true;
            continue;
        }
        if (!self->count && !strcmp(argv[next], "--keep-session")) {
            self->keeps_session = true;
            continue;
        }
        if (self->count && !strcmp(argv[next], "--outlive")) {
            self->outlives = true;
            continue;
        }
        if (++next == argc) return "the last option is unknown, or lacks its value";
        const char *fault = parse_option(self, argv[next - 1], argv[next]);
        if (fault) return fault;
    }
    if (!self->count && !self->label == !self->label_variable)
        return "give either --label or --label-from";
    return !self->label || boot_is_label(self->label) ? NULL : "a label is one short word";
}
