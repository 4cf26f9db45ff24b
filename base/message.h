/* Whole messages with descriptors, on a SOCK_SEQPACKET socket. */
#pragma once

#include "base/error.h"

#define MESSAGE_FDS_MAX 64

/* Received descriptors. Take those you keep with TAKE_FD; clearing closes the rest. */
struct message_fds {
    int fds[MESSAGE_FDS_MAX];
    size_t count;
};

void message_fds_clear(struct message_fds *fds);
#define AUTO_MESSAGE_FDS __attribute__((cleanup(message_fds_clear)))

/* `flags` are those of sendmsg and recvmsg. */
MUST_CHECK struct error *message_send(int socket, const void *data, size_t size, const int *fds,
                                      size_t fd_count, int flags);

/*
 * Receives one message of exactly `size` bytes. A closed peer is an error with errnum ECONNRESET,
 * another size one with EBADMSG. If `fds` is NULL, descriptors that came along are dropped.
 */
MUST_CHECK struct error *message_receive(int socket, void *data, size_t size,
                                         struct message_fds *fds, int flags);
