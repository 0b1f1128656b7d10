/* A queue of notices and their data. It is kept in pieces, of which the first and last are in
 * memory and the rest in a file without a name. Only chores touch the file. What the disk refuses,
 * or is slow to take, waits in memory, and the spool soon calls itself full. */
#ifndef TM_HOST_SPOOL_H
#define TM_HOST_SPOOL_H
#include "host/offload.h"

/* Starts as zeros, but for the first two. */
typedef struct {
    offloader *offloader;
    const char *folder;

    struct piece *first, *last;
    size_t taken;           /* from the first piece */
    size_t size, in_memory; /* of all pieces */
    timer pause;            /* after the disk has refused a piece */

    /* The chore's while it is busy. Its `fd` is the file, or 0. */
    chore chore;
    bool is_busy, has_worked;
    struct piece *moving;
    int64_t file_size;
} spool;

bool spool_is_empty(const spool *self);
bool spool_is_full(const spool *self);
/* Whether there is an entry that need not first be read from the disk. */
bool spool_is_ready(const spool *self);
void spool_add(spool *self, slice notice, blob data);
/* Takes the oldest entry of a spool that is ready; the caller releases `data`. Returns false if the
 * disk has lost it, and then the rest of its piece is given up too. */
bool spool_take(spool *self, buffer *notice, blob *data);

#endif
