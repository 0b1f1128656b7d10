/* A spool gives back what it was given, in order, also while its disk is full or slow. If the disk
 * has damaged the file, reading it ends, and takes no more memory than the file had bytes.
 *
 * Reaches: spool_add spool_take read_fully */
#include "host/spool.h"
#include "support.h"

enum { MOST_ENTRIES = 64 };

static event_loop loop;
static spool tested = {.offloader = &(offloader){.loop = &loop}, .folder = "."};
static chore *pending;
static struct {
    buffer notice;
    blob data;
} entries[MOST_ENTRIES];
static size_t added, taken, bytes_added, room;
static bool is_damaged;

void __wrap_offload(offloader *self, chore *added) {
    (void)self;
    CHECK(!pending);
    pending = added;
}

static void let_disk_work(void) {
    chore *next = pending;
    pending = NULL;
    if (next) {
        next->work(next);
        next->done(next);
    } else if (timer_is_set(&tested.pause)) {
        timer_cancel(&tested.pause);
        tested.pause.fire(&tested.pause);
    }
}

ssize_t __real_pwrite(int fd, const void *data, size_t count, off_t at);
ssize_t __wrap_pwrite(int fd, const void *data, size_t count, off_t at) {
    ssize_t size = __real_pwrite(fd, data, count, at);
    return size > 0 && (size_t)size > room ? (ssize_t)room : size;
}

static void add(slice *choices) {
    if (added == MOST_ENTRIES) return;
    buffer *notice = &entries[added].notice;
    compose(choices, &TYPE_NOTICE, notice);
    size_t size = choose(choices);
    blob data = entries[added++].data = size % 2 ? pattern(size * size / 8 + 1) : (blob){0};
    spool_add(&tested, buffer_slice(notice), data);
    bytes_added += notice->size + data.size + 64;
    CHECK(!spool_is_empty(&tested));
}

static void take(void) {
    buffer notice = {0};
    blob data;
    bool is_whole = spool_take(&tested, &notice, &data);
    CHECK(notice.size + data.size <= bytes_added);
    if (is_whole) wire_decode(buffer_slice(&notice), &TYPE_NOTICE, &(wire_any){0});
    if (!is_damaged) {
        CHECK(is_whole && same(buffer_slice(&notice), buffer_slice(&entries[taken].notice)));
        CHECK(same(blob_slice(data), blob_slice(entries[taken++].data)));
    }
    buffer_free(&notice);
    blob_release(data);
}

/* The file starts with an entry's sizes. */
static void damage(slice *choices) {
    off_t at = choose(choices) % 2 ? choose(choices) % 32 : choose(choices) * 61;
    int file = tested.chore.fd;
    size_t size = choose(choices) % 16;
    if (size > choices->size) size = choices->size;
    is_damaged = true;
    CHECK(size ? __real_pwrite(file, choices->data, size, at) > 0 : !ftruncate(file, at));
}

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
    if (!loop.epoll) CHECK(loop_open(&loop));
    added = taken = bytes_added = is_damaged = 0;
    room = SIZE_MAX;
    for (slice choices = {data, size}; choices.size;) {
        unsigned step = choose(&choices) % 32;
        if (step < 16) add(&choices);
        if (step >= 16 && step < 20 && spool_is_ready(&tested)) take();
        if (step >= 20 && step < 28) let_disk_work();
        if (step == 28) room = choose(&choices);
        if (step == 29) room = SIZE_MAX;
        if (step == 30 && tested.chore.fd) damage(&choices);
    }
    for (size_t turns = 0; !spool_is_empty(&tested) || pending; turns++) {
        CHECK(turns <= bytes_added);
        (spool_is_ready(&tested) ? take : let_disk_work)();
    }
    CHECK(!tested.chore.fd && !tested.size && !tested.in_memory);
    CHECK((is_damaged || taken == added) && !spool_is_full(&tested));
    for (size_t i = 0; i < added; i++) {
        buffer_free(&entries[i].notice);
        blob_release(entries[i].data);
    }
    return 0;
}
