#include "gateway/stack/outbox.h"

#include <errno.h>
#include <sys/uio.h>

/* Any other error means that the peer is gone, which its reader finds out. */
static bool is_done_with(int fd, struct span head, struct span body)
{
    struct iovec parts[] = {{(void *)head.data, head.size}, {(void *)body.data, body.size}};
    return writev(fd, parts, ARRAY_SIZE(parts)) >= 0 || errno != EAGAIN;
}

void outbox_send(struct outbox *outbox, struct span head, struct span body)
{
    size_t size = head.size + body.size;
    if (!outbox_is_behind(outbox) && is_done_with(outbox->fd, head, body))
        return;
    outbox->waiting.failed = false;
    if (outbox->waiting.size >= OUTBOX_BYTES_MAX ||
        !buffer_reserve(&outbox->waiting, sizeof size + size))
        return;
    buffer_append(&outbox->waiting, &size, sizeof size);
    buffer_append(&outbox->waiting, head.data, head.size);
    buffer_append(&outbox->waiting, body.data, body.size);
}

void outbox_flush(struct outbox *outbox)
{
    struct span rest = buffer_span(&outbox->waiting);
    for (size_t size; rest.size; span_advance(&rest, sizeof size + size)) {
        memcpy(&size, rest.data, sizeof size);
        if (!is_done_with(outbox->fd, (struct span){rest.data + sizeof size, size},
                          (struct span){0}))
            break;
    }
    buffer_consume(&outbox->waiting, outbox->waiting.size - rest.size);
}
