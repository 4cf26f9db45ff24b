/* Messages for a socket that keeps their bounds, in order, held back while it is full. */
#pragma once

#include "base/buffer.h"

/* With this much waiting, a message is lost. */
#define OUTBOX_BYTES_MAX (8 * MIB)

struct outbox {
    int fd; /* borrowed; does not block */
    struct buffer waiting;
};

/* The message is both parts together. */
void outbox_send(struct outbox *outbox, struct span head, struct span body);

/* For when the socket has room again. */
void outbox_flush(struct outbox *outbox);

static inline bool outbox_is_behind(const struct outbox *outbox)
{
    return outbox->waiting.size > 0;
}
