/* Checks that all the tests use. */
#ifndef TM_TEST_SUPPORT_H
#define TM_TEST_SUPPORT_H
#include "messages.h"
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
/* The alarm turns a hang into a failure. */
#define RUN(test) (alarm(60), test(), (void)printf("ok %s\n", #test), (void)fflush(stdout))
/* A string literal as a slice, without the final NUL. */
#define BYTES(literal) ((slice){literal, sizeof(literal) - 1})

_Noreturn void fail(const char *file, int line, const char *condition);
bool same(slice left, slice right);
/* Bytes that differ from place to place. */
blob pattern(size_t size);

/* For fuzzing. Random bytes are seldom a message, so these take *choices* off the front of the
 * input, and zeros once it has run out. */
unsigned choose(slice *choices);
/* Appends a valid value of the type. Most of its numbers are small, so that they clash. */
void compose(slice *choices, const wire_type *type, buffer *into);
/* The same behind its size, as between a sister and its PMIx helper; and now and then damaged. */
void compose_letter(slice *choices, const wire_type *type, buffer *into);

#endif
