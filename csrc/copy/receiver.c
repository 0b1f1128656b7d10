#include "copy/receiver.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "copy/identity.h"
#include "copy/install.h"
#include "copy/io.h"
#include "copy/modes.h"
#include "copy/resolve.h"
#include "copy/stop.h"
#include "copy/survey.h"
#include "copy/wanted.h"

enum { READ_SIZE = 256 << 10 };

struct copy_receiver {
    copy_reporter reporter;
    copy_staging staging;
    place *dest, *last_target;
    bool dest_is_folder;
    wanted_sources *wanted; /* NULL if anything is accepted */
    /* About the source whose records are coming. */
    bool awaits_root, is_skipped;
    source_claims claims;
    file_identity identity;
    path_marks dest_marks;
    archive_decoder decoder;
};

copy_receiver *receiver_create(const char *dest, const mode_policy *policy,
                               copy_reporter reporter) {
    copy_receiver *self = allocated(calloc(1, sizeof *self));
    self->reporter = reporter;
    staging_init(&self->staging, policy, &self->reporter);
    /* Resolved now, since a path such as `old/../x` may not outlive the copy. */
    self->dest = self->last_target = resolve_destination(self->staging.top, dest, &reporter);
    if (!self->dest) {
        receiver_destroy(self);
        return NULL;
    }
    self->dest_is_folder = place_folder(self->dest) != -1 || dest[strlen(dest) - 1] == '/' ||
                           is_dot_or_dot_dot(path_name(dest).text);
    path_mark(dest, place_path(self->dest).text, &self->dest_marks);
    return self;
}

void receiver_restrict(copy_receiver *self, char *const *sources, const char *host) {
    self->wanted = wanted_create(sources, host);
}

void receiver_destroy(copy_receiver *self) {
    if (!self) return;
    staging_destroy(&self->staging);
    free(self->wanted);
    free(self);
}

static place *choose_target(const copy_receiver *self, const archive_record *root) {
    const source_claims *claims = &self->claims;
    bool fills_dest = claims->only_contents || (claims->is_alone && claims->is_dest);
    if ((claims->is_alone && !self->dest_is_folder) || (root->kind == RECORD_FOLDER && fills_dest))
        return self->dest;
    return place_child(self->dest, root->name);
}

static bool begin_source(copy_receiver *self, const archive_record *root) {
    if (self->wanted && !wanted_accepts(self->wanted, root, &self->claims, &self->dest_marks))
        return report_failure(&self->reporter, root->name,
                              "the host sent this, which is not what was asked for");
    place *target = self->last_target = choose_target(self, root);
    /* No copy could improve the source. But a later one may be a hard link to its data. */
    bool is_source = *self->identity.text && !mode_policy_is_explicit(self->staging.policy) &&
                     strcmp(path_identity(place_path(target).text).text, self->identity.text) == 0;
    self->is_skipped = is_source && self->claims.is_alone;
    if (self->is_skipped) return true;
    struct stat old;
    return check_place(target, root->kind == RECORD_FOLDER, &old, &self->reporter) &&
           staging_begin(&self->staging, root, target, is_source);
}

static bool note_origin(copy_receiver *self, const archive_record *origin) {
    bool is_alone = origin->mode != ORIGIN_ONE_OF_SEVERAL;
    if (self->decoder.named_records && (is_alone || self->claims.is_alone))
        return report_failure(&self->reporter, NULL,
                              "the archive is damaged: it has more sources than it says");
    self->awaits_root = true;
    self->claims = (source_claims){
        .is_alone = is_alone,
        .only_contents = strcmp(origin->name, ORIGIN_ONLY_CONTENTS) == 0,
        .is_dest = path_marks_meet(&self->dest_marks, origin->content, origin->size),
    };
    strncpy(self->identity.text, origin->content, sizeof self->identity.text - 1);
    return true;
}

static bool handle(copy_receiver *self, const archive_record *record) {
    if (self->decoder.place == AT_END) return true;
    if (record->kind == RECORD_ORIGIN) return note_origin(self, record);
    if (!self->awaits_root) return self->is_skipped || staging_add(&self->staging, record);
    self->awaits_root = false;
    return begin_source(self, record);
}

bool receiver_feed(copy_receiver *self, const char *bytes, size_t length) {
    archive_input input = {bytes, length};
    archive_record record;
    enum decode_result result;
    while ((result = archive_decode(&self->decoder, &input, &record)) == DECODE_RECORD)
        if (!handle(self, &record)) return false;
    return result == DECODE_NEEDS_MORE ||
           report_failure(&self->reporter, NULL, self->decoder.error);
}

bool receiver_finish(copy_receiver *self) {
    if (self->decoder.place == AT_END) return install_staging(&self->staging);
    return report_failure(&self->reporter, place_path(self->last_target).text,
                          "the copy was cut short");
}

static int receive_until_end(copy_receiver *self) {
    static char chunk[READ_SIZE];
    int signals = hold_stop_signals();
    ssize_t length =
        signals >= 0 && write_fully(STDOUT_FILENO, COPY_READY, strlen(COPY_READY)) ? 1 : -1;
    while (length > 0) {
        int stop = wait_unless_stopped(signals, STDIN_FILENO, POLLIN, -1);
        if (stop) return 128 + stop;
        length = read(STDIN_FILENO, chunk, sizeof chunk);
        if (length > 0 && !receiver_feed(self, chunk, (size_t)length)) return 1;
    }
    return !(length == 0 ? receiver_finish(self)
                         : report_errno(&self->reporter, "cannot receive the archive"));
}

int receive_stdin(const char *dest, const mode_policy *policy) {
    copy_receiver *self = receiver_create(dest, policy, (copy_reporter){""});
    int status = self ? receive_until_end(self) : 1;
    receiver_destroy(self);
    return status;
}
