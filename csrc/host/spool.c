#include "host/spool.h"
#include "copy/io.h"
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Fuzzers get small pieces, or no input would reach the file. */
#ifndef SPOOL_PIECE
#define SPOOL_PIECE (512 << 10)
#endif
enum { CAPACITY = 1 << 30, MOST_UNWRITTEN = 8 * SPOOL_PIECE };
static const double PAUSE_AFTER_REFUSAL = 1;

typedef struct {
    uint32_t notice, data;
} sizes;

typedef struct piece {
    struct piece *next;
    buffer entries; /* empty while it is on the disk, or if that has lost it */
    size_t size;
    int64_t at;
    enum { IN_MEMORY, ON_DISK, USED_UP } state;
} piece;

/* Chores */

static int nameless_file(const char *folder) {
    buffer path = {0};
    buffer_print(&path, "%s/XXXXXX%c", folder, 0);
    int fd = mkostemp(path.data, O_CLOEXEC);
    if (fd >= 0) unlink(path.data);
    buffer_free(&path);
    return fd > 0 ? fd : 0;
}

static void write_piece(chore *work) {
    spool *self = OWNER_OF(work, spool, chore);
    piece *moving = self->moving;
    if (!work->fd) work->fd = nameless_file(self->folder);
    moving->at = self->file_size;
    self->has_worked = work->fd && pwrite(work->fd, moving->entries.data, moving->size,
                                          moving->at) == (ssize_t)moving->size;
    if (self->has_worked) self->file_size += (int64_t)moving->size;
}

static void read_piece(chore *work) {
    spool *self = OWNER_OF(work, spool, chore);
    piece *moving = self->moving;
    char *room = buffer_reserve(&moving->entries, moving->size);
    if (read_fully(work->fd, room, moving->size, moving->at) == (ssize_t)moving->size)
        moving->entries.size = moving->size;
    fallocate(work->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, moving->at,
              (off_t)moving->size);
}

static void close_file(chore *work) {
    close(work->fd);
    work->fd = 0;
    OWNER_OF(work, spool, chore)->file_size = 0;
}

/* Choosing them */

static void plan(spool *self);

static void piece_free(piece *gone) {
    buffer_free(&gone->entries);
    free(gone);
}

/* The second is read while the first is being taken. */
static bool is_needed_soon(const spool *self, const piece *each) {
    return each == self->first || each == self->first->next;
}

static void pause_over(timer *fired) {
    plan(OWNER_OF(fired, spool, pause));
}

static void chore_done(chore *work) {
    spool *self = OWNER_OF(work, spool, chore);
    piece *moved = self->moving;
    self->moving = NULL;
    self->is_busy = false;
    if (work->work == read_piece) {
        moved->state = IN_MEMORY;
        self->in_memory += moved->size;
    } else if (work->work == write_piece) {
        if (!self->has_worked)
            timer_set(self->offloader->loop, &self->pause, PAUSE_AFTER_REFUSAL, pause_over);
        if (moved->state == USED_UP) {
            piece_free(moved);
        } else if (self->has_worked && !is_needed_soon(self, moved)) {
            buffer_free(&moved->entries);
            moved->state = ON_DISK;
            self->in_memory -= moved->size;
        }
    }
    plan(self);
}

static void begin(spool *self, void (*work)(chore *self), piece *moving) {
    self->is_busy = true;
    self->moving = moving;
    self->chore.work = work;
    self->chore.done = chore_done;
    offload(self->offloader, &self->chore);
}

static void plan(spool *self) {
    if (self->is_busy) return;
    if (!self->first && self->chore.fd) begin(self, close_file, NULL);
    for (piece *each = self->first; each && !self->is_busy; each = each->next) {
        if (is_needed_soon(self, each)) {
            if (each->state == ON_DISK) begin(self, read_piece, each);
        } else if (each->state == IN_MEMORY && each->next && !timer_is_set(&self->pause)) {
            begin(self, write_piece, each);
        }
    }
}

/* The queue */

bool spool_is_empty(const spool *self) {
    return !self->first;
}

bool spool_is_full(const spool *self) {
    /* Pieces that are meant to be in memory do not count, as one entry may be large. */
    size_t unwritten = self->in_memory;
    const piece *each = self->first;
    for (; each && is_needed_soon(self, each); each = each->next)
        if (each->state == IN_MEMORY) unwritten -= each->size;
    if (each) unwritten -= self->last->size;
    return unwritten >= MOST_UNWRITTEN || self->size >= CAPACITY;
}

bool spool_is_ready(const spool *self) {
    return self->first && self->first->state == IN_MEMORY;
}

void spool_add(spool *self, slice notice, blob data) {
    if (!self->last || self->last->size >= SPOOL_PIECE) {
        piece *added = must_calloc(sizeof *added);
        *(self->last ? &self->last->next : &self->first) = added;
        self->last = added;
        plan(self);
    }
    buffer *entries = &self->last->entries;
    buffer_append(entries, &(sizes){notice.size, data.size}, sizeof(sizes));
    buffer_append_slice(entries, notice);
    buffer_append_slice(entries, blob_slice(data));
    self->size += entries->size - self->last->size;
    self->in_memory += entries->size - self->last->size;
    self->last->size = entries->size;
}

static bool read_entry(spool *self, buffer *notice, blob *data) {
    const buffer *entries = &self->first->entries;
    sizes head;
    if (entries->size < self->taken + sizeof head) return false;
    memcpy(&head, entries->data + self->taken, sizeof head);
    const char *start = entries->data + self->taken + sizeof head;
    self->taken += sizeof head + head.notice + head.data;
    if (self->taken > entries->size) return false;
    buffer_append(notice, start, head.notice);
    if (head.data) *data = blob_copy(start + head.notice, head.data);
    return true;
}

bool spool_take(spool *self, buffer *notice, blob *data) {
    notice->size = 0;
    *data = (blob){0};
    bool is_whole = read_entry(self, notice, data);
    piece *first = self->first;
    if (is_whole && self->taken < first->size) return true;
    self->first = first->next;
    if (!self->first) self->last = NULL;
    self->taken = 0;
    self->size -= first->size;
    self->in_memory -= first->size;
    first->state = USED_UP;
    if (first != self->moving) piece_free(first);
    plan(self);
    return is_whole;
}
