/* Whatever its PMIx helper writes, in whatever pieces, a sister goes on and writes valid letters.
 *
 * Reaches: owner_of_peer helper_ready pmi_arrive_together pmix_end_fence pmix_leave mpi_abort */
#include "host/pmix.h"
#include "mock_host.h"
#include "pmix/letters.h"
#include <netinet/in.h>
#include <sys/socket.h>

enum { BASE = 1, RANKS = 3 };

static const wire_type *const LETTERS[] = {&TYPE_RANK_JOINED,  &TYPE_RANK_FINALIZED, &TYPE_EXCHANGE,
                                           &TYPE_RANK_ABORTED, &TYPE_CANNOT_SERVE,   &TYPE_SERVE};

static void spawn(void) {
    wire_items hosts = {0}, parts = {0};
    buffer body = {0};
    wire_add(&hosts, NEW_RANGE(0, 2));
    wire_add(&parts, NEW_SHARE(.count = RANKS, .index = -RANKS, .width = 1));
    msg_world world = {wire_listed(&hosts), BYTES("(vector,(0,2,3))"), .has_pmix = true};
    wire_encode(&body, NEW_PROGRAM(.argv = BYTES("rank\0"), .options.world = {true, world}));
    mock_order(NEW_SPAWN(.base = BASE, .size = 2 * RANKS), wire_listed(&parts),
               buffer_slice(&body));
    buffer_free(&hosts.raw);
    buffer_free(&parts.raw);
    buffer_free(&body);
}

static void start_helper(void) {
    int port = pmix_port(mock_host->launches->pmix), rank = socket(AF_INET, SOCK_STREAM, 0);
    struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
    CHECK(!connect(rank, (struct sockaddr *)&address, sizeof address));
    while (mock_helper < 0 && mock_host->launches) mock_pass(0.003);
    /* By a reset, which leaves no port waiting. */
    setsockopt(rank, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    close(rank);
}

static void check_letters(void) {
    static char heard[1 << 20];
    ssize_t size = recv(mock_helper, heard, sizeof heard, MSG_DONTWAIT);
    wire_any letter;
    for (ssize_t at = 0; at < size;) {
        size_t length = letter_peek((slice){heard + at, size - at}, &letter);
        CHECK(length && (letter.type == &TYPE_SERVE || letter.type == &TYPE_EXCHANGE));
        at += (ssize_t)length;
    }
}

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
    slice choices = {data, size};
    buffer unsent = {0};
    mock_begin(&choices, false);
    spawn();
    start_helper();
    for (int64_t steps = 0, barrier = 0; choices.size && steps < 200; steps++) {
        unsigned step = choose(&choices) % 8;
        if (step < 4) compose_letter(&choices, LETTERS[choose(&choices) % 6], &unsent);
        if (step == 4) mock_event();
        if (step == 5) mock_order(NEW_FENCE(BASE, barrier++), (wire_list){0}, choices);
        if (step == 6 && choose(&choices) > 250) shutdown(mock_helper, SHUT_WR);
        size_t piece = step % 2 ? unsent.size : choose(&choices) % (unsent.size + 1);
        send(mock_helper, unsent.data, piece, MSG_DONTWAIT | MSG_NOSIGNAL);
        buffer_remove(&unsent, unsent.data, piece);
        mock_pass(0.003);
        check_letters();
    }
    buffer_free(&unsent);
    mock_end();
    return 0;
}
