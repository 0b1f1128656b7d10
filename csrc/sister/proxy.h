/* Stands in for $SHELL under mother superior's ssh, which starts its jump host's ssh with
 * `$SHELL -c` and hands it none of its own options. tm/_clusters/jump_hosts.py has the rest. */
#ifndef TM_SISTER_PROXY_H
#define TM_SISTER_PROXY_H

/* Has the real shell run `command`, with BatchMode if that is an ssh. Returns only if it fails. */
int proxy_main(const char *command);

#endif
