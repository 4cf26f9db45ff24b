/*
 * One row of the benchmark. A batch of transfers is made in turn by a device and by a plain ring,
 * with the same buffers and the same file or socket. Only that is timed: not the guest's part, the
 * far end's, or the checks.
 */
#pragma once

#include "devices/block/overlay.h"
#include "tests/bench/native/guest.h"

#define SOURCE_BYTES (64 * MIB)
#define DEPTH_MAX 32
#define TRANSFER_PARTS_MAX 64

struct trial;

struct workload {
    /* Plugs a device into the guest, and opens `near_fd` and `far_fd`. */
    struct error *(*open)(struct trial *trial);

    /* Lays out the next batch. If that is `for_device`, offers it too. */
    struct error *(*prepare)(struct trial *trial, bool for_device);

    /* Takes back the device's chains, and checks what they say. */
    struct error *(*collect)(struct trial *trial);

    /* The start of each transfer to the guest that the device may write itself. */
    size_t own_bytes;
};

extern const struct workload block_workload, net_workload, vsock_workload;

struct row {
    const char *name;
    const struct workload *workload;
    size_t size, depth;
    unsigned rounds;
    bool to_guest;
};

/* One operation of the plain ring. */
struct transfer {
    struct iovec parts[TRANSFER_PARTS_MAX];
    struct buffers buffers; /* of `parts` */
    uint64_t offset;        /* in the file, or LOOP_STREAM */
    const uint8_t *content;
    struct msghdr message;
};

struct trial {
    const struct row *row;
    const uint8_t *source; /* SOURCE_BYTES of noise */
    struct guest guest;
    int near_fd, far_fd; /* the device's file or socket, and where its bytes come from or go */

    /* The batch, which the device has finished when it has returned so many chains. */
    struct transfer transfers[DEPTH_MAX];
    size_t transfer_count, chain_count;
    unsigned queue;

    /* The workload's. */
    uint8_t *data, *headers, *receive_buffers;
    struct overlay *overlay;
    uint64_t position;
    uint32_t port;
};

/* Adds an empty transfer to the batch. */
struct transfer *trial_add_transfer(struct trial *trial, uint64_t offset);
void transfer_add_part(struct transfer *transfer, void *data, size_t size);

/* Where in the receive queue, whose buffers come back in order, the batch is to land. */
uint64_t trial_next_receive_buffer(const struct trial *trial, bool for_device);

/* Makes `near_fd` and `far_fd` a pair of sockets that holds a batch. */
MUST_CHECK struct error *trial_open_sockets(struct trial *trial, int type);

struct outcome {
    double device_mib_per_s, plain_mib_per_s; /* of the median batch */
};

MUST_CHECK struct error *trial_run(const struct row *row, const uint8_t *source,
                                   struct outcome *outcome);
