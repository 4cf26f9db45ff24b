#include "tests/unit/gateway/offline.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int (*offline_connect)(int fd, const struct sockaddr *address);

int connect(int fd, const struct sockaddr *addr, socklen_t len)
{
    if (offline_connect)
        return offline_connect(fd, addr);
    errno = EINPROGRESS;
    return -1;
}

ssize_t sendto(int fd, const void *buf, size_t n, int flags, const struct sockaddr *addr,
               socklen_t addr_len)
{
    if (addr)
        abort();
    return syscall(SYS_sendto, fd, buf, n, flags, NULL, 0);
}
