/* An archive decodes alike however it is cut. Whatever it holds, a receiver writes only to its
 * DEST, shows nothing before the end, and leaves no scratch. */
#include <assert.h>
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "copy/receiver.h"
#include "copy/resolve.h"
#include "copy/scratch.h"

enum { MOST_BYTES = 1 << 16, MOST_RECORDS = 40, UNPACKED_BELOW = 8 };

/* DEST lies deeper than the links that are made here can climb. */
static char top[] = "/tmp/tm-fuzz-XXXXXX";
static const char *const FOLDERS[] = {"a", "a/a", "a/a/a"};
#define DEST "a/a/a/dest"

static path_buffer in_top(const char *rest) {
    path_buffer path = path_concat(top, "");
    path_descend(&path, rest);
    return path;
}

static void remove_tree(const char *path) {
    place *places = place_create_top();
    scratch_remove(resolve_destination(places, path, NULL));
    place_destroy(places);
    assert(!path_exists(path));
}

static void remove_top(void) {
    remove_tree(top);
}

int LLVMFuzzerInitialize(void) {
    assert(mkdtemp(top) && atexit(remove_top) == 0);
    for (size_t index = 0; index < 3; index++)
        assert(mkdir(in_top(FOLDERS[index]).text, S_IRWXU) == 0);
    return 0;
}

static uint64_t mix(uint64_t hash, const void *bytes, size_t length) {
    for (size_t index = 0; index < length; index++)
        hash = hash * 31 + ((const unsigned char *)bytes)[index];
    return hash;
}

/* Returns a hash of all that the decoder yields. */
static uint64_t decode(const char *bytes, size_t length, size_t step) {
    archive_decoder *decoder = calloc(1, sizeof *decoder);
    uint64_t hash = 0;
    for (size_t start = 0; start < length; start += step) {
        archive_input input = {bytes + start, length - start < step ? length - start : step};
        for (archive_record record; archive_decode(decoder, &input, &record) == DECODE_RECORD;) {
            if (record.kind == RECORD_DATA) {
                hash = mix(hash, record.content, record.size);
                continue;
            }
            if (strchr("fdlh", (int)record.kind))
                assert(*record.name && !strchr(record.name, '/') &&
                       !is_dot_or_dot_dot(record.name));
            hash = mix(hash + record.kind + record.size, record.name, strlen(record.name));
        }
    }
    hash = mix(hash + decoder->place, decoder->error, strlen(decoder->error));
    free(decoder);
    return hash;
}

static void check_decoder(const char *bytes, size_t length) {
    assert(decode(bytes, length, 1) == decode(bytes, length, length));
}

static size_t put_record(char *place, archive_record record) {
    record_encode_header(&record, place);
    char *end = stpcpy(place + ARCHIVE_HEADER_SIZE, record.name ? record.name : "");
    return (size_t)(stpcpy(end, record.content ? record.content : "") - place);
}

/* Random bytes are seldom an archive, so these choose its records, two bytes each. Few names make
 * many clashes. */
static archive_record choose_record(unsigned char kind, unsigned char details) {
    static const char *const NAMES[] = {"a", "b", "a", "b", "a", ".", "..", "a/b"};
    static const char *const TARGETS[] = {"..", "../..", "../x", "b"};
    static const unsigned MODES[] = {0755, ORIGIN_ONE_OF_SEVERAL, 0500, 06777};
    archive_record record = {
        .kind = (enum record_kind) "ofpczxdlhedle"[kind % 13],
        .name = NAMES[details % 8],
        .mode = MODES[details / 8 % 4],
        .size = details / 32,
    };
    /* Only an archive of several sources may have a second. */
    if (record.kind == RECORD_ORIGIN && kind & 0x80) record.mode = ORIGIN_ONE_OF_SEVERAL;
    if (strchr("ofcl", (int)record.kind)) {
        record.content = TARGETS[details / 32 % 4];
        record.size = strlen(record.content);
    }
    return record;
}

/* Leaves out the records that the decoder refuses, and ends what is still open. */
static size_t compose(char *archive, const unsigned char *choices, size_t count) {
    static archive_decoder decoder, before;
    decoder = (archive_decoder){.place = AT_TOP};
    size_t length = (size_t)(stpcpy(archive, ARCHIVE_MAGIC) - archive);
    for (size_t index = 0; decoder.place != AT_END; index++) {
        archive_record record = {.kind = decoder.place == AT_ROOT ? RECORD_FILE : RECORD_END,
                                 .name = "a"};
        if (index < count) record = choose_record(choices[2 * index], choices[2 * index + 1]);
        archive_input input = {archive + length, put_record(archive + length, record)};
        size_t added = input.length;
        before = decoder;
        while (archive_decode(&decoder, &input, &record) == DECODE_RECORD) continue;
        if (*decoder.error)
            decoder = before;
        else
            length += added;
    }
    return length;
}

/* Opens up each folder first, since the archive chose its mode. */
static void check_no_scratch(path_buffer *path) {
    struct stat status;
    if (lstat(path->text, &status) < 0 || !S_ISDIR(status.st_mode)) return;
    assert(chmod(path->text, S_IRWXU) == 0);
    DIR *listing = opendir(path->text);
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (is_dot_or_dot_dot(entry->d_name)) continue;
        assert(!is_scratch_name(entry->d_name));
        size_t length = path_descend(path, entry->d_name);
        check_no_scratch(path);
        path->text[length] = '\0';
    }
    closedir(listing);
    assert(chmod(path->text, status.st_mode & ALLPERMS) == 0);
}

static int count_names(const char *folder) {
    DIR *listing = opendir(in_top(folder).text);
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(listing));)
        count += !is_dot_or_dot_dot(entry->d_name);
    closedir(listing);
    return count;
}

static void check_receiver(const char *archive, size_t length, unsigned char choice) {
    static char *const SOURCES[] = {"x/{host}", "[a]*", NULL};
    path_buffer dest = in_top(DEST);
    mode_policy policy = {.keeps_mode = choice & 1, .keeps_owner = choice & 1};
    /* The second time round, it meets what the first one left. */
    for (int round = 0; round < 2; round++) {
        copy_receiver *receiver = receiver_create(
            path_concat(dest.text, choice & 2 ? "/" : "").text, &policy, (copy_reporter){""});
        if (receiver && choice & 4) receiver_restrict(receiver, SOURCES, "a");
        bool is_fed = receiver && receiver_feed(receiver, archive, length);
        assert(round || !path_exists(dest.text));
        if (is_fed) receiver_finish(receiver);
        receiver_destroy(receiver);
        assert(count_names("") == 1 && count_names("a") == 1 && count_names("a/a") == 1);
        assert(count_names("a/a/a") == path_exists(dest.text));
        check_no_scratch(&dest);
        /* Only "a" was asked for, and a pattern that matches nothing else. */
        if (choice & 4) assert(!path_exists(path_concat(dest.text, "/b").text));
    }
    remove_tree(dest.text);
}

int LLVMFuzzerTestOneInput(const unsigned char *data, size_t size) {
    static char archive[MOST_BYTES];
    if (size < 1 || size > MOST_BYTES / 2) return 0;
    /* Unpacking is slow, so most inputs go only to the decoder. */
    if (data[0] >= UNPACKED_BELOW) {
        char *start = stpcpy(archive, data[0] & 1 ? ARCHIVE_MAGIC : "");
        check_decoder(archive, (size_t)((char *)mempcpy(start, data + 1, size - 1) - archive));
        return 0;
    }
    size_t count = (size - 1) / 2;
    size_t length = compose(archive, data + 1, count < MOST_RECORDS ? count : MOST_RECORDS);
    check_decoder(archive, length);
    check_receiver(archive, length, data[0]);
    return 0;
}
