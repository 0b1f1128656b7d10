/* What is allocated here lasts as long as the helper, which serves one launch. */
#include "pmix/helper.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A local rank has 16 bits. */
enum { MOST_LOCAL_RANKS = UINT16_MAX };

static void add(buffer *infos, const char *key, pmix_value value) {
    pmix_info added = {.value = value};
    (void)snprintf(added.key, sizeof added.key, "%s", key);
    buffer_append(infos, &added, sizeof added);
}

void add_text(buffer *infos, const char *key, const char *text) {
    add(infos, key, (pmix_value){.type = PMIX_STRING, .text = text});
}

void add_number(buffer *infos, const char *key, enum pmix_type type, uint32_t number) {
    pmix_value value = {.type = type, .number = number};
    if (type == PMIX_BOOL) value.flag = number;
    if (type == PMIX_UINT16) value.small = (uint16_t)number;
    add(infos, key, value);
}

char *own_host_name(const msg_serve *plan) {
    wire_list hosts = plan->hosts;
    slice name = {0};
    for (int64_t i = 0; i <= plan->own_host; i++) wire_next(&hosts, &TYPE_STR, &name);
    return slice_text(name);
}

/* Moves `at` past a comma or a bracket, and a number. */
static size_t take_number(char **at) {
    if (**at != ',' && **at != '(') give_up("the launch makes no sense");
    return strtoul(*at + 1, at, 10);
}

/* For each host, an array of its ranks. */
static buffer *deal_ranks(const msg_serve *plan, int *size) {
    size_t host_count = plan->hosts.count;
    buffer *ranks = must_calloc(host_count * sizeof *ranks);
    char *text = slice_text(plan->mapping);
    uint32_t rank = 0;
    /* Each block is "(first host,hosts,ranks on each)". */
    for (char *at = text; (at = strstr(at, ",("));) {
        at++;
        size_t first = take_number(&at), hosts = take_number(&at), each = take_number(&at);
        if (first >= host_count || hosts > host_count - first) give_up("the launch makes no sense");
        for (size_t host = first; host < first + hosts; host++) {
            if (each > MOST_LOCAL_RANKS - COUNT_OF(uint32_t, ranks[host]))
                give_up("PMIx allows at most %d ranks on a host", MOST_LOCAL_RANKS);
            for (size_t i = 0; i < each; i++, rank++)
                buffer_append(&ranks[host], &rank, sizeof rank);
        }
    }
    free(text);
    *size = (int)rank;
    return ranks;
}

static void list_ranks(buffer *text, const buffer *ranks) {
    const char *separator = "";
    FOR_EACH(uint32_t, rank, *ranks) {
        buffer_print(text, "%s%u", separator, *rank);
        separator = ",";
    }
}

static char *ended(buffer *text) {
    buffer_append(text, "", 1);
    return text->data;
}

static void add_maps(buffer *infos, const msg_serve *plan, const buffer *ranks) {
    buffer names = {0}, lists = {0};
    wire_list hosts = plan->hosts;
    for (slice name; wire_next(&hosts, &TYPE_STR, &name); ranks++) {
        buffer_print(&names, "%s%.*s", names.size ? "," : "", (int)name.size, name.data);
        if (lists.size) buffer_append(&lists, ";", 1);
        list_ranks(&lists, ranks);
    }
    char *host_map = ended(&names), *rank_map = ended(&lists);
    /* Later versions take plain lists, and may pack them into what is no longer a string. */
    if (library_major_version() < 4) {
        library_check(pmix.pack_hosts(host_map, &host_map), "read the hosts' names");
        library_check(pmix.pack_ranks(rank_map, &rank_map), "read the ranks' places");
    }
    add_text(infos, "pmix.nmap", host_map);
    add_text(infos, "pmix.pmap", rank_map);
}

static void add_rank(buffer *infos, uint32_t rank, uint32_t host, uint32_t local_rank) {
    buffer own = {0};
    add_number(&own, "pmix.rank", PMIX_RANK, rank);
    add_number(&own, "pmix.grank", PMIX_RANK, rank);
    add_number(&own, "pmix.apprank", PMIX_RANK, rank);
    add_number(&own, "pmix.appnum", PMIX_UINT32, 0);
    add_number(&own, "pmix.nodeid", PMIX_UINT32, host);
    add_number(&own, "pmix.lrank", PMIX_UINT16, local_rank);
    add_number(&own, "pmix.nrank", PMIX_UINT16, local_rank);
    pmix_array *array = must_calloc(sizeof *array);
    *array = (pmix_array){PMIX_INFO, COUNT_OF(pmix_info, own), own.data};
    add(infos, "pmix.pdata", (pmix_value){.type = PMIX_ARRAY, .array = array});
}

world_size namespace_register(const msg_serve *plan) {
    buffer infos = {0}, peers = {0};
    world_size world = {0};
    const buffer *ranks = deal_ranks(plan, &world.size), *ours = &ranks[plan->own_host];
    const char *space = slice_text(plan->namespace), *folder = slice_text(plan->folder);
    uint32_t local_size = COUNT_OF(uint32_t, *ours);
    pmix_process client = {0};
    if (!local_size) give_up("the launch makes no sense");
    memcpy(client.space, space, strlen(space) + 1);
    world.first_local_rank = *(uint32_t *)ours->data;

    add_text(&infos, "pmix.jobid", space);
    static const char *const sizes[] = {"pmix.job.size", "pmix.univ.size", "pmix.max.size"};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        add_number(&infos, sizes[i], PMIX_UINT32, world.size);
    add_number(&infos, "pmix.job.napps", PMIX_UINT32, 1);
    add_number(&infos, "pmix.appnum", PMIX_UINT32, 0);
    add_number(&infos, "pmix.local.size", PMIX_UINT32, local_size);
    add_number(&infos, "pmix.lldr", PMIX_RANK, world.first_local_rank);
    list_ranks(&peers, ours);
    add_text(&infos, "pmix.lpeers", ended(&peers));
    add_text(&infos, "pmix.tmpdir", folder);
    add_text(&infos, "pmix.nsdir", folder);
    add_number(&infos, "pmix.tdir.rmclean", PMIX_BOOL, true);
    add_text(&infos, "pmix.anlmap", slice_text(plan->mapping));
    add_maps(&infos, plan, ranks);
    for (uint32_t host = 0; host < plan->hosts.count; host++) {
        uint32_t local_rank = 0;
        FOR_EACH(uint32_t, rank, ranks[host]) add_rank(&infos, *rank, host, local_rank++);
    }
    library_check(pmix.add_namespace(space, (int)local_size, (pmix_info *)infos.data,
                                     COUNT_OF(pmix_info, infos), NULL, NULL),
                  "register the launch");
    FOR_EACH(uint32_t, rank, *ours) {
        client.rank = *rank;
        library_check(pmix.add_client(&client, geteuid(), getegid(), NULL, NULL, NULL),
                      "register a rank");
    }
    return world;
}
