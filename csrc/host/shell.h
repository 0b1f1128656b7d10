/* Runs a command line: by bash where the host has it, and else by the shell that the line names.
 *
 * A line comes in place of a program's arguments, as the strings "", SHELL, LINE and perhaps what
 * people are shown in place of LINE. */
#ifndef TM_HOST_SHELL_H
#define TM_HOST_SHELL_H
#include "wire/blob.h"

typedef struct shell_line shell_line;

/* Returns NULL if `*argv`, after its one spare place, is no line. Otherwise replaces `*argv` with
 * the arguments of the shell that the line names. The result points into the strings of both. */
shell_line *shell_prepare(char ***argv, char **variables);
void shell_free(shell_line *self);

/* For a new process, in its directory. Returns 0 if the host has no bash, or a negated errno. */
long shell_exec(shell_line *self);

/* What people are shown in place of the line in this block of arguments; or nothing. */
slice shell_shown(slice argv, slice *line);

#endif
