/* The client's end of `tm copy --collect`: one process with a receiver for each host.
 *
 * Its stdin is a socket that keeps messages apart. Each is a kind, a host's number (4 bytes, in
 * this machine's order) and a body. Its errors and warnings start with that number and a space.
 * When the socket closes, it removes what is unfinished. */
#ifndef TM_COPY_COLLECTOR_H
#define TM_COPY_COLLECTOR_H

#include "copy/staging.h"

enum collector_message {
    COLLECTOR_OPEN = 'o',    /* body: the name, a NUL and the DEST of the next host, from 0 */
    COLLECTOR_READY = 'r',   /* is sent back; if a DEST was refused, the collector has ended */
    COLLECTOR_DATA = 'd',    /* body: the next piece of the host's archive */
    COLLECTOR_FINISH = 'f',  /* the archive has ended */
    COLLECTOR_ABANDON = 'a', /* it never will */
};
enum { COLLECTOR_MAX_BODY = 64 << 10 };

/* `sources` are what the hosts were asked for, and end with NULL. Returns the exit status, which
 * one host's failure does not change. */
int collect_stdin(char *const *sources, const mode_policy *policy);

#endif
