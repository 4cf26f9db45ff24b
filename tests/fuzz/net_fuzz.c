/* The network device on a packet socket: a frame that arrives, either way, is one that was sent. */
#include <linux/virtio_net.h>

#include "devices/net/net.h"
#include "tests/fuzz/guest.h"

enum {
    RECEIVE,
    TRANSMIT,
    HEADER_BYTES = sizeof(struct virtio_net_hdr_v1),
    FRAME_BYTES_MAX = 70000,
    FRAMES_MAX = 256,
};

static int link_fds[2]; /* the device's end, and the host's */

/* A frame's first byte is its number, and the rest follows from that. */
static size_t frame_sizes[FRAMES_MAX], frame_count;

/* The frame that the guest is receiving. */
static struct buffer arriving;
static size_t buffers_left;
static int last_received;

static void begin(struct span *input)
{
    link_fds[0] = link_fds[1] = last_received = -1;
    frame_count = buffers_left = 0;
    if (!take_chance(input, 16))
        CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, link_fds) == 0);
}

static void end(void)
{
    fd_close(&link_fds[0]);
    fd_close(&link_fds[1]);
}

static struct virtio_device *create(void)
{
    struct virtio_device *device;
    CHECK_OK(net_new(guest_loop(), link_fds[0], &device));
    return device;
}

static struct span make_frame(size_t size)
{
    static uint8_t frame[FRAME_BYTES_MAX];
    memcpy(frame, fuzz_pattern(frame_count * 251), size);
    frame[0] = (uint8_t)frame_count;
    frame_sizes[frame_count++] = size;
    return (struct span){frame, size};
}

static void check_frame(struct span frame, size_t header_bytes)
{
    CHECK(frame.size >= header_bytes && frame.data[0] < frame_count);
    CHECK(frame.size <= frame_sizes[frame.data[0]]);
    CHECK(memcmp(frame.data + header_bytes, fuzz_pattern(frame.data[0] * 251 + header_bytes),
                 frame.size - header_bytes) == 0);
}

static void read_link(void)
{
    static uint8_t frame[FRAME_BYTES_MAX];
    for (ssize_t size; (size = read(link_fds[1], frame, sizeof frame)) > 0 && guest_is_honest();) {
        check_frame((struct span){frame, (size_t)size}, 1);
        CHECK((size_t)size == frame_sizes[frame[0]]);
    }
}

static void offer_buffers(struct span *input)
{
    size_t size = take_size(input, FRAME_BYTES_MAX), count = 1 + take_size(input, 255);
    if (!take_chance(input, 32) || !guest_turn_hostile())
        size += HEADER_BYTES;
    struct span cuts = take_span(input, 8);
    while (count-- > 0 &&
           guest_submit(&(struct span){cuts.data, cuts.size}, RECEIVE, (struct span){0}, size, 0))
        continue;
}

static void act(struct span *input)
{
    uint8_t choice = take_below(input, 64);
    if (choice < 16) {
        offer_buffers(input);
    } else if (choice < 32 && frame_count < FRAMES_MAX) {
        struct span frame = make_frame(HEADER_BYTES + take_size(input, 69000));
        (void)send(link_fds[1], frame.data, frame.size, 0);
    } else if (choice < 56) {
        size_t size = take_size(input, FRAME_BYTES_MAX);
        for (size_t count = 1 + take_size(input, 40); count-- > 0 && frame_count < FRAMES_MAX;)
            guest_submit(input, TRANSMIT, make_frame(size), 0, 0);
    } else if (choice < 63) {
        read_link();
    } else {
        fd_close(&link_fds[1]);
    }
}

static void completed(unsigned queue, const struct guest_request *request, struct span writable,
                      size_t written)
{
    if (queue == TRANSMIT)
        return;
    if (buffers_left == 0) {
        struct virtio_net_hdr_v1 header;
        CHECK(written >= sizeof header && writable.data[0] > last_received);
        memcpy(&header, writable.data, sizeof header);
        CHECK(header.num_buffers > 0);
        last_received = writable.data[0];
        buffers_left = header.num_buffers;
        arriving.size = 0;
    }
    buffer_append(&arriving, writable.data, written);
    if (--buffers_left == 0)
        check_frame(buffer_span(&arriving), HEADER_BYTES);

    /* Only a full buffer is followed by another, or ends a frame that did not fit. */
    CHECK(written == writable.size ||
          (buffers_left == 0 && arriving.size == frame_sizes[last_received]));
}

void fuzz_set_up(void)
{
    static const struct guest_target target = {begin, end, create, act, completed, 0, net_set_rate};
    guest_set_up(&target, 64 * KIB);
}

void fuzz_run(struct span input)
{
    guest_run(input);
}

void fuzz_make_seeds(void)
{
    fuzz_seed_noise(64, 600);
}
