#include "net/owner.h"
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* Each looks for the socket at `near` that is connected to `far`, and returns unknown if it finds
 * none. One that its process has closed has no inode, and the kernel then calls it root's. */
typedef enum peer_owner lookup(const struct sockaddr_in *near, const struct sockaddr_in *far);

static enum peer_owner ask_sock_diag(const struct sockaddr_in *near,
                                     const struct sockaddr_in *far) {
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 request;
    } question = {{sizeof question, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, 0, 0},
                  {.sdiag_family = AF_INET,
                   .sdiag_protocol = IPPROTO_TCP,
                   .id = {.idiag_sport = near->sin_port,
                          .idiag_dport = far->sin_port,
                          .idiag_src = {near->sin_addr.s_addr},
                          .idiag_dst = {far->sin_addr.s_addr},
                          .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}}};
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg found;
    } answer = {0};
    int kernel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (kernel < 0) return OWNER_IS_UNKNOWN;
    bool is_found = send(kernel, &question, sizeof question, 0) > 0 &&
                    recv(kernel, &answer, sizeof answer, MSG_DONTWAIT) == sizeof answer &&
                    answer.header.nlmsg_type == SOCK_DIAG_BY_FAMILY;
    close(kernel);
    if (!is_found) return OWNER_IS_UNKNOWN;
    /* For want of a connection, the kernel answers with whatever listens at that port. */
    bool is_open = answer.found.idiag_inode && answer.found.idiag_state != TCP_LISTEN;
    return is_open && answer.found.idiag_uid == geteuid() ? OWNER_IS_US : OWNER_IS_ANOTHER;
}

/* Slower, but sandboxes and small kernels have no sock_diag. */
static enum peer_owner read_proc(const struct sockaddr_in *near, const struct sockaddr_in *far) {
    FILE *table = fopen("/proc/net/tcp", "re");
    if (!table) return OWNER_IS_UNKNOWN;
    char ends[40], line[256], user[16], inode[24];
    (void)snprintf(ends, sizeof ends, ": %08X:%04X %08X:%04X ", near->sin_addr.s_addr,
                   ntohs(near->sin_port), far->sin_addr.s_addr, ntohs(far->sin_port));
    enum peer_owner owner = OWNER_IS_UNKNOWN;
    while (owner == OWNER_IS_UNKNOWN && fgets(line, sizeof line, table)) {
        const char *at = strstr(line, ends);
        if (!at || sscanf(at + strlen(ends), "%*s %*s %*s %*s %15s %*s %23s", user, inode) != 2)
            continue;
        bool is_ours = strtoul(user, NULL, 10) == geteuid() && strtoul(inode, NULL, 10);
        owner = is_ours ? OWNER_IS_US : OWNER_IS_ANOTHER;
    }
    (void)fclose(table);
    return owner;
}

static bool find_peer(int connection, struct sockaddr_in *peer) {
    return !getpeername(connection, (struct sockaddr *)peer, &(socklen_t){sizeof *peer});
}

enum peer_owner owner_of_peer(int connection) {
    struct sockaddr_in ours = {0}, theirs = {0};
    if (getsockname(connection, (struct sockaddr *)&ours, &(socklen_t){sizeof ours}) ||
        !find_peer(connection, &theirs))
        return OWNER_IS_ANOTHER;
    static lookup *const ways[] = {ask_sock_diag, read_proc};
    for (size_t i = 0; i < sizeof ways / sizeof *ways; i++) {
        enum peer_owner owner = ways[i](&theirs, &ours);
        if (owner != OWNER_IS_UNKNOWN) return owner;
        /* A way that finds our own end works. /proc can skip a line while sockets come and go. */
        if (ways[i](&ours, &theirs) != OWNER_IS_UNKNOWN)
            return ways[i](&theirs, &ours) == OWNER_IS_US ? OWNER_IS_US : OWNER_IS_ANOTHER;
    }
    return find_peer(connection, &theirs) ? OWNER_IS_UNKNOWN : OWNER_IS_ANOTHER;
}
