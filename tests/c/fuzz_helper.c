/* Whatever its sister writes, the PMIx helper either gives up or tells libpmix something sound, and
 * it ends each fence once. This file stands in for libpmix, and for the socket to the sister.
 *
 * Reaches: server_start namespace_register on_fence server_end_fence */
#include "support.h"
#include <poll.h>
#include <sanitizer/allocator_interface.h>
#include <setjmp.h>

static slice incoming;
static jmp_buf exited;

static ssize_t mock_read(void *into, size_t size) {
    if (size > 100) size = 100;
    if (size > incoming.size) size = incoming.size;
    if (size) memcpy(into, incoming.data, size);
    incoming = (slice){incoming.data + size, incoming.size - size};
    return (ssize_t)size;
}

static ssize_t mock_write(const char *letter, size_t size) {
    CHECK(wire_decode((slice){letter + 4, size - 4}, &TYPE_LETTER, NULL));
    return (ssize_t)size;
}

/* The helper serves one launch and exits, so its state is in statics, which each input resets. */
#define read(fd, into, size) mock_read(into, size)
#define write(fd, data, size) mock_write(data, size)
#define poll(...) 1
#define setenv(name, value, replace) ((void)strlen(value))
#define _exit(status) longjmp(exited, 1)
#define main helper_main
int main(void);
#include "pmix/main.c"
#include "pmix/server.c"

/* Nor does it free anything, so this does. */
enum { MOST_BLOCKS = 1 << 16 };
static const volatile void *blocks[MOST_BLOCKS];
static size_t block_count;
static _Thread_local bool is_serving;

static void note_malloc(const volatile void *block, size_t size) {
    (void)size;
    if (is_serving && block_count < MOST_BLOCKS) blocks[block_count++] = block;
}

static void note_free(const volatile void *block) {
    for (size_t i = is_serving ? block_count : 0; i--;) {
        if (blocks[i] != block) continue;
        blocks[i] = blocks[--block_count];
        return;
    }
}

static pmix_callbacks *helper;
static int open_fences;

static void check_infos(const pmix_info *infos, size_t count) {
    for (const pmix_info *each = infos; each < infos + count; each++) {
        CHECK(!strncmp(each->key, "pmix.", 5));
        if (each->value.type == PMIX_STRING) CHECK(strlen(each->value.text) < SIZE_MAX / 2);
        if (each->value.type == PMIX_ARRAY)
            check_infos(each->value.array->items, each->value.array->count);
    }
}

static const char *version(void) {
    return "4.0";
}

static int start(pmix_callbacks *given, pmix_info *infos, size_t count) {
    helper = given;
    check_infos(infos, count);
    return PMIX_SUCCESS;
}

static int add_namespace(const char *space, int local_size, pmix_info *infos, size_t count,
                         pmix_done *done, void *context) {
    CHECK(strlen(space) < 256 && local_size > 0 && !done && !context);
    check_infos(infos, count);
    return PMIX_SUCCESS;
}

static int add_client(const pmix_process *rank, uid_t user, gid_t group, void *object,
                      pmix_done *done, void *context) {
    (void)group, (void)object, (void)done, (void)context;
    CHECK(memchr(rank->space, 0, sizeof rank->space) && user == geteuid());
    return PMIX_SUCCESS;
}

static int client_variables(const pmix_process *rank, char ***variables) {
    static char *given[] = {"PMIX_SERVER_URI4=tm.0;tcp4://127.0.0.1:1", NULL};
    CHECK(memchr(rank->space, 0, sizeof rank->space));
    *variables = given;
    return PMIX_SUCCESS;
}

static void fence_done(int status, const char *data, size_t size, void *context,
                       void (*release)(void *held), void *held) {
    (void)context;
    CHECK(status == PMIX_SUCCESS && open_fences-- > 0 && (!size || !data[size]));
    release(held);
}

/* Random text is seldom a mapping. */
static void compose_plan(slice *choices, buffer *into) {
    static const char *const WORDS[] = {",(0,1,1)", ",(0,2,2)", ",(1,3,1)", ",(",          ",",
                                        ")",        "0",        "1",        "99999999999", "-"};
    buffer composed = {0}, mapping = {0};
    wire_any letter;
    compose(choices, &TYPE_SERVE, &composed);
    CHECK(wire_decode(buffer_slice(&composed), &TYPE_LETTER, &letter));
    msg_serve plan = read_serve(letter);
    for (unsigned left = choose(choices) % 8; left--;)
        buffer_print(&mapping, "%s", WORDS[choose(choices) % 10]);
    plan.mapping = buffer_slice(&mapping);
    if (choose(choices) % 4) plan.own_host = 0;
    if (choose(choices) > 200) plan.namespace = *choices;
    letter_append(into, (wire_any){.type = &TYPE_SERVE, .value = &plan});
}

static void serve(slice choices) {
    buffer letters = {0};
    if (choose(&choices) % 8)
        compose_plan(&choices, &letters);
    else
        compose_letter(&choices, &TYPE_LETTER, &letters);
    incoming = buffer_slice(&letters);
    msg_serve plan = read_plan();
    CHECK(server_start(&plan) == 1);
    while (choices.size) {
        unsigned step = choose(&choices) % 4;
        pmix_process all = {.rank = PMIX_EVERY_RANK};
        if (!step)
            open_fences += !helper->fence(&all, 1, NULL, 0, (char *)choices.data, choices.size % 64,
                                          fence_done, NULL);
        letters.size = 0;
        compose_letter(&choices, step == 1 ? &TYPE_LETTER : &TYPE_EXCHANGE, &letters);
        for (incoming = buffer_slice(&letters); read_more();) handle_letters();
    }
}

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
    if (!pmix.start) CHECK(__sanitizer_install_malloc_and_free_hooks(note_malloc, note_free));
    pmix = (pmix_library){version, .start = start, .add_namespace = add_namespace,
                          .add_client = add_client, .client_variables = client_variables};
    unread = fences = (buffer){0};
    open_fences = 0;
    is_serving = true;
    if (!setjmp(exited)) serve((slice){data, size});
    is_serving = false;
    while (block_count) free((void *)blocks[--block_count]);
    return 0;
}
