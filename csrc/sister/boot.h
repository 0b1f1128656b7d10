/* What a sister is told when it is started. docs/wire.md describes the command line. */
#ifndef TM_SISTER_BOOT_H
#define TM_SISTER_BOOT_H
#include "net/net.h"

typedef struct {
    const char *job, *label, *label_variable, *label_prefix, *listen;
    int first_port, last_port;
    int count; /* of `local`'s sisters; 0 for `serve` */
    double patience;
    bool links_on_stdio, keeps_session;
    const char *attach_line;
    bool outlives; /* the end of stdin does not end `local` */
    char whole_label[LONGEST_LABEL + 1];
    char key[KEY_SIZE];
} boot;

/* boot.c. `argv` starts with "serve" or "local". Returns what is wrong with it, or NULL. */
const char *boot_parse(boot *self, int argc, char **argv);
bool boot_is_label(const char *text);
/* Puts the prefix before it. `text` need not last. */
void boot_set_label(boot *self, const char *text);
void boot_number_label(boot *self, int index);

/* key.c */
bool boot_parse_key(boot *self, slice text);
/* From the environment, which then forgets it, or from stdin. Returns what is wrong, or NULL. */
const char *boot_take_key(boot *self);

/* answer.c. `addresses` are each after a space. */
void boot_say_answer(const boot *self, slice addresses);
/* `error` is an errno, or 0. */
void boot_say_failure(const boot *self, const char *what, int error);

#endif
