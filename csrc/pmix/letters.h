/* The way between a sister and its PMIx helper. `tm/_wire/pmix.py` declares the letters. */
#ifndef TM_PMIX_LETTERS_H
#define TM_PMIX_LETTERS_H
#include "messages.h"
#include <string.h>

/* The helper's descriptors: its socket to the sister, the one that ranks connect to, and the first
 * rank's connection, which the sister has accepted. */
enum { SISTER_SOCKET = 0, DOOR_SOCKET = 3, FIRST_CONNECTION = 4 };

static inline void letter_append(buffer *into, wire_any letter) {
    uint32_t size = 0;
    size_t start = into->size;
    buffer_append(into, &size, sizeof size);
    wire_encode(into, letter);
    size = (uint32_t)(into->size - start - sizeof size);
    memcpy(into->data + start, &size, sizeof size);
}

/* Returns how many bytes the first letter has, or 0 if it is not whole yet. One that makes no
 * sense has no type. */
static inline size_t letter_peek(slice from, wire_any *letter) {
    uint32_t size;
    if (from.size < sizeof size) return 0;
    memcpy(&size, from.data, sizeof size);
    if (from.size - sizeof size < size) return 0;
    if (!wire_decode((slice){from.data + sizeof size, size}, &TYPE_LETTER, letter))
        letter->type = NULL;
    return sizeof size + size;
}

#endif
