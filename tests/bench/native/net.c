/* virtio-net on a pair of packet sockets. The guest receives into mergeable buffers of a page. */
#include "devices/net/net.h"

#include <linux/virtio_net.h>

#include "tests/bench/native/trial.h"

enum {
    RECEIVE,
    TRANSMIT,
    HEADER_BYTES = sizeof(struct virtio_net_hdr_v1),
    BUFFER_BYTES = 4096,
};

static uint8_t *receive_buffer(const struct trial *trial, uint64_t position)
{
    return trial->receive_buffers + position % GUEST_QUEUE_SIZE * BUFFER_BYTES;
}

static void offer_receive_buffer(struct trial *trial, uint32_t head)
{
    guest_offer(&trial->guest, RECEIVE, (uint16_t)head,
                &(struct iovec){receive_buffer(trial, head), BUFFER_BYTES}, 1, 0);
}

static size_t frame_bytes(const struct trial *trial)
{
    return HEADER_BYTES + trial->row->size;
}

static struct error *open_link(struct trial *trial)
{
    const struct row *row = trial->row;
    struct virtio_device *device;
    TRY(trial_open_sockets(trial, SOCK_SEQPACKET));
    TRY(net_new(trial->guest.loop, trial->near_fd, &device));
    TRY(guest_plug(&trial->guest, device));
    trial->data = guest_allocate(&trial->guest, row->depth * frame_bytes(trial));
    trial->receive_buffers = guest_allocate(&trial->guest, (size_t)GUEST_QUEUE_SIZE * BUFFER_BYTES);
    for (uint32_t head = 0; head < GUEST_QUEUE_SIZE; head++)
        offer_receive_buffer(trial, head);
    trial->queue = row->to_guest ? RECEIVE : TRANSMIT;
    trial->chain_count =
        row->depth * (row->to_guest ? howmany(frame_bytes(trial), BUFFER_BYTES) : 1);
    return NULL;
}

static struct error *prepare(struct trial *trial, bool for_device)
{
    size_t size = frame_bytes(trial);
    uint64_t position = trial_next_receive_buffer(trial, for_device);
    for (size_t i = 0; i < trial->row->depth; i++) {
        struct transfer *transfer = trial_add_transfer(trial, LOOP_STREAM);
        if (trial->row->to_guest) {
            for (size_t done = 0; done < size; done += BUFFER_BYTES)
                transfer_add_part(transfer, receive_buffer(trial, position++),
                                  MIN(size - done, (size_t)BUFFER_BYTES));
            continue;
        }
        transfer_add_part(transfer, trial->data + i * size, size);
        if (for_device)
            guest_offer(&trial->guest, TRANSMIT, (uint16_t)i, transfer->parts, 1, 1);
    }
    return NULL;
}

static struct error *collect(struct trial *trial)
{
    size_t received = 0;
    for (struct vring_used_elem used; guest_take(&trial->guest, trial->queue, &used);) {
        received += used.len;
        if (trial->row->to_guest)
            offer_receive_buffer(trial, used.id);
    }
    size_t expected = trial->row->to_guest ? trial->row->depth * frame_bytes(trial) : 0;
    return received == expected ? NULL : error_host(0, "the queue tells of %zu bytes", received);
}

const struct workload net_workload = {open_link, prepare, collect, HEADER_BYTES};
