/* The PMIx helper: the real libpmix as a server for one launch's ranks on one host. It is a program
 * of its own because the static sister cannot load a library. host/pmix.c starts it.
 *
 *   main.c       the letters to and from the sister
 *   library.c    finds and loads libpmix
 *   server.c     starts it, and answers its callbacks
 *   namespace.c  tells it where the ranks are
 *   door.c       joins each rank's connection to it, and keeps all others away */
#ifndef TM_PMIX_HELPER_H
#define TM_PMIX_HELPER_H
#include "messages.h"
#include "pmix/abi.h"

/* main.c. Any thread may call these. */
void tell_sister(wire_any letter);
__attribute__((noreturn, format(printf, 1, 2))) void give_up(const char *format, ...);

/* library.c */
extern pmix_library pmix;
void library_load(wire_list pids);
int library_major_version(void);
/* Gives up unless `status` is a success. */
void library_check(int status, const char *what);

/* server.c. Returns the port at which libpmix listens. */
int server_start(const msg_serve *plan);
void server_end_fence(slice data);
/* Removes what the ranks have left, such as shared memory. */
void server_stop(void);

/* namespace.c */
typedef struct {
    int size;
    uint32_t first_local_rank;
} world_size;
/* `infos` is an array of pmix_info. A text must outlast the helper. */
void add_text(buffer *infos, const char *key, const char *text);
void add_number(buffer *infos, const char *key, enum pmix_type type, uint32_t number);
char *own_host_name(const msg_serve *plan);
world_size namespace_register(const msg_serve *plan);

/* door.c. Returns a connection of our own user's, or -1. */
int door_accept(void);
void door_pass(int connection, int port);

#endif
