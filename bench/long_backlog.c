/* For LD_PRELOAD: gives every listening socket the longest backlog that the kernel allows. */
#include <limits.h>
#include <sys/syscall.h>
#include <unistd.h>

int listen(int fd, int backlog) {
    (void)backlog;
    return (int)syscall(SYS_listen, fd, INT_MAX);
}
