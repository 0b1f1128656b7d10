/* A spool gives back what it was given, in order, also while its disk is full. If the disk has
 * damaged the file, reading it ends, and takes no more memory than the file had bytes.
 *
 * Reaches: spool_add spool_take queue_push */
#include "host/spool.h"
#include "support.h"
#include <sys/uio.h>

enum { MOST_ENTRIES = 64 };

static spool tested;
static struct {
    buffer notice;
    blob data;
} entries[MOST_ENTRIES];
static size_t added, taken, bytes_added, room;
static bool is_damaged;

ssize_t __real_pwritev(int fd, const struct iovec *parts, int count, off_t at);
ssize_t __wrap_pwritev(int fd, const struct iovec *parts, int count, off_t at) {
    ssize_t size = __real_pwritev(fd, parts, count, at);
    return size > 0 && (size_t)size > room ? (ssize_t)room : size;
}

static void add(slice *choices) {
    if (added == MOST_ENTRIES) return;
    buffer *notice = &entries[added].notice;
    compose(choices, &TYPE_NOTICE, notice);
    size_t size = choose(choices);
    blob data = entries[added++].data = size % 2 ? pattern(size * size / 8 + 1) : (blob){0};
    spool_add(&tested, ".", buffer_slice(notice), data);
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

/* Near the place that is read next, where the sizes are. */
static void damage(slice *choices) {
    off_t at = tested.read_at + choose(choices) % 32;
    size_t size = choose(choices) % 16;
    if (size > choices->size) size = choices->size;
    is_damaged = true;
    CHECK(size ? pwrite(tested.file, choices->data, size, at) > 0 : !ftruncate(tested.file, at));
}

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
    added = taken = bytes_added = is_damaged = 0;
    room = SIZE_MAX;
    for (slice choices = {data, size}; choices.size;) {
        unsigned step = choose(&choices) % 32;
        if (step < 16) add(&choices);
        if (step >= 16 && step < 28 && !spool_is_empty(&tested)) take();
        if (step == 28) room = choose(&choices);
        if (step == 29) room = SIZE_MAX;
        if (step == 30 && tested.file) damage(&choices);
    }
    for (size_t turns = 0; !spool_is_empty(&tested); take()) CHECK(turns++ <= bytes_added);
    CHECK((is_damaged || taken == added) && !spool_is_full(&tested));
    for (size_t i = 0; i < added; i++) {
        buffer_free(&entries[i].notice);
        blob_release(entries[i].data);
    }
    return 0;
}
