/* Whose process is at the other end of a TCP connection over 127.0.0.1. */
#ifndef TM_NET_OWNER_H
#define TM_NET_OWNER_H

/* A peer that has already hung up counts as another's. Unknown means that the host has no way to
 * tell, and so is nothing that a peer can bring about. */
enum peer_owner { OWNER_IS_US, OWNER_IS_ANOTHER, OWNER_IS_UNKNOWN };
#define OWNER_IS_UNKNOWN_TEXT "neither sock_diag nor /proc/net/tcp tells which user has connected"

enum peer_owner owner_of_peer(int connection);

#endif
