#include "base/message.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

union rights {
    struct cmsghdr alignment;
    char bytes[CMSG_SPACE(MESSAGE_FDS_MAX * sizeof(int))];
};

void message_fds_clear(struct message_fds *fds)
{
    while (fds->count > 0)
        fd_close(&fds->fds[--fds->count]);
}

struct error *message_send(int socket, const void *data, size_t size, const int *fds,
                           size_t fd_count, int flags)
{
    if (fd_count > MESSAGE_FDS_MAX)
        return error_host(EINVAL, "send %zu descriptors", fd_count);

    union rights rights = {0};
    struct iovec part = {(void *)data, size};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    if (fd_count > 0) {
        message.msg_control = &rights;
        message.msg_controllen = CMSG_SPACE(fd_count * sizeof *fds);
        struct cmsghdr *header = &rights.alignment;
        header->cmsg_level = SOL_SOCKET;
        header->cmsg_type = SCM_RIGHTS;
        header->cmsg_len = CMSG_LEN(fd_count * sizeof *fds);
        memcpy(rights.bytes + CMSG_LEN(0), fds, fd_count * sizeof *fds);
    }
    if (TEMP_FAILURE_RETRY(sendmsg(socket, &message, flags | MSG_NOSIGNAL)) < 0)
        return error_host(errno, "send a message");
    return NULL;
}

struct error *message_receive(int socket, void *data, size_t size, struct message_fds *fds,
                              int flags)
{
    union rights rights;
    struct iovec part = {data, size};
    struct msghdr message = {
        .msg_iov = &part,
        .msg_iovlen = 1,
        .msg_control = fds ? &rights : NULL,
        .msg_controllen = fds ? sizeof rights : 0,
    };
    ssize_t length =
        TEMP_FAILURE_RETRY(recvmsg(socket, &message, flags | MSG_CMSG_CLOEXEC | MSG_TRUNC));
    if (length < 0)
        return error_host(errno, "receive a message");

    const struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (fds && header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
        fds->count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(fds->fds, rights.bytes + CMSG_LEN(0), fds->count * sizeof(int));
    }
    if (length == 0)
        return error_new(ERROR_HOST, ECONNRESET, NULL, "the peer has closed the connection");
    if ((size_t)length != size)
        return error_new(ERROR_HOST, EBADMSG, NULL, "a message has %zd bytes, not %zu", length,
                         size);
    if (fds && (message.msg_flags & MSG_CTRUNC))
        return error_host(EMFILE, "receive a message's descriptors");
    return NULL;
}
