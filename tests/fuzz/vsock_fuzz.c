/* vsock: whatever else happens to a connection, its bytes arrive in order and within the credit. */
#include <fcntl.h>
#include <linux/virtio_vsock.h>

#include "devices/vsock/vsock.h"
#include "tests/fuzz/guest.h"

enum {
    RECEIVE,
    TRANSMIT,
    HOST_CID = 2,
    STREAMS_MAX = 16,
    FIRST_GUEST_PORT = 5000, /* each stream has its own */
    DIALLED_PORT = 80,
    REFUSED_PORT = 81,
    HEADER_BYTES = sizeof(struct virtio_vsock_hdr),
};

/* Each direction carries the pattern, from a start of its own. */
struct stream {
    uint32_t host_port; /* 0 until the guest knows it */
    int fd;             /* the host's end */
    bool answered, awaits_announcement;
    uint32_t window, reported;
    uint64_t guest_sent, host_received, host_sent, guest_received;
};

static struct virtio_device *device;
static struct stream streams[STREAMS_MAX];
static size_t stream_count;
static bool has_flooded;

static void begin(struct span *input)
{
    stream_count = 0;
    has_flooded = false;
}

static void end(void)
{
    while (stream_count > 0)
        fd_close(&streams[--stream_count].fd);
}

static bool dialled(void *context, uint32_t host_port, uint32_t guest_port)
{
    return host_port != REFUSED_PORT;
}

static struct virtio_device *create(void)
{
    CHECK_OK(vsock_new(guest_loop(), dialled, NULL, &device));
    return device;
}

static uint32_t guest_port_of(const struct stream *stream)
{
    return FIRST_GUEST_PORT + (uint32_t)(stream - streams);
}

static const uint8_t *content(const struct stream *stream, uint64_t position)
{
    return fuzz_pattern(guest_port_of(stream) * 1009 + position);
}

static struct virtio_vsock_hdr header_of(uint32_t guest_port, uint32_t host_port, uint16_t op)
{
    return (struct virtio_vsock_hdr){
        VSOCK_GUEST_CID, HOST_CID, guest_port, host_port, .type = VIRTIO_VSOCK_TYPE_STREAM,
        .op = op};
}

static void send_packet(struct span *input, struct stream *stream, uint16_t op, size_t length)
{
    static uint8_t packet[HEADER_BYTES + PATTERN_BYTES];
    if (!stream->host_port)
        return;
    struct virtio_vsock_hdr header = header_of(guest_port_of(stream), stream->host_port, op);
    header.len = (uint32_t)length;
    header.flags = op == VIRTIO_VSOCK_OP_SHUTDOWN ? take_byte(input) : 0;
    header.buf_alloc = stream->window;
    header.fwd_cnt = stream->reported;
    memcpy(packet, &header, sizeof header);
    memcpy(packet + sizeof header, content(stream, stream->guest_sent), length);
    if (take_chance(input, 32) && guest_turn_hostile())
        take_damage(input, packet, sizeof header);
    if (guest_submit(input, TRANSMIT, (struct span){packet, sizeof header + length}, 0, 0))
        stream->guest_sent += length;
}

static void offer_buffers(struct span *input, size_t count, size_t size)
{
    struct span cuts = take_span(input, 6);
    while (count-- > 0 && guest_submit(&(struct span){cuts.data, cuts.size}, RECEIVE,
                                       (struct span){0}, HEADER_BYTES + size, 0))
        continue;
}

/*
 * Returns the device's end. A small buffer makes the device keep a backlog early, and an end that
 * does not block makes some of its sends fail.
 */
static int make_socket(struct span *input, struct stream *stream)
{
    int pair[2], size = (int)take_size(input, 128 * KIB);
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) == 0);
    CHECK(setsockopt(pair[0], SOL_SOCKET, SO_SNDBUF, &size, sizeof size) == 0);
    CHECK(take_chance(input, 8) || fcntl(pair[0], F_SETFL, 0) == 0);
    stream->fd = pair[1];
    stream->answered = true;
    return pair[0];
}

static void answer(struct span *input, struct stream *stream)
{
    if (stream->answered)
        return;
    AUTO_CLOSE int fd = take_chance(input, 8) ? -1 : make_socket(input, stream);
    CHECK_OK(vsock_answer(device, stream->host_port, guest_port_of(stream), fd));
}

/* Mostly goes through the whole handshake, which chance alone would seldom complete. */
static void open_stream(struct span *input)
{
    struct stream *stream = &streams[stream_count++];
    *stream = (struct stream){.fd = -1, .window = 256 * KIB - take_size(input, 256 * KIB)};
    bool from_guest = take_chance(input, 2), whole = !take_chance(input, 4);
    if (from_guest) {
        stream->host_port = take_chance(input, 16) ? REFUSED_PORT : DIALLED_PORT;
        send_packet(input, stream, VIRTIO_VSOCK_OP_REQUEST, 0);
    } else {
        AUTO_CLOSE int fd = make_socket(input, stream);
        stream->awaits_announcement = take_chance(input, 2);
        SUCCEEDS(vsock_connect(device, guest_port_of(stream), fd, stream->awaits_announcement),
                 ERROR_INPUT);
    }
    if (!whole)
        return;
    offer_buffers(input, 4, 4 * KIB);
    guest_turn();
    if (from_guest)
        answer(input, stream);
    else
        send_packet(input, stream, VIRTIO_VSOCK_OP_RESPONSE, 0);
}

static void host_reads(struct stream *stream, size_t wanted)
{
    static uint8_t bytes[PATTERN_BYTES];
    while (stream->awaits_announcement && read(stream->fd, bytes, 1) == 1)
        stream->awaits_announcement = bytes[0] != '\n';
    ssize_t size = read(stream->fd, bytes, wanted);
    if (size <= 0 || !guest_is_honest())
        return;
    CHECK(memcmp(bytes, content(stream, stream->host_received), size) == 0);
    stream->host_received += size;
    CHECK(stream->host_received <= stream->guest_sent);
}

static void host_writes(struct stream *stream, size_t size)
{
    ssize_t written = write(stream->fd, content(stream, stream->host_sent), size);
    stream->host_sent += MAX(written, 0);
}

/* More calls than the device has connections for, and more refusals than it can owe. */
static void flood(struct span *input)
{
    has_flooded = true;
    for (uint32_t port = 0, count = take_below(input, 2400); port < count; port++) {
        struct virtio_vsock_hdr header = header_of(port, DIALLED_PORT, VIRTIO_VSOCK_OP_REQUEST);
        guest_submit(&(struct span){0}, TRANSMIT, (struct span){(void *)&header, sizeof header}, 0,
                     0);
        if (port % 128 == 127)
            guest_turn();
    }
}

static void act_on_stream(struct span *input, struct stream *stream)
{
    static const uint16_t others[] = {VIRTIO_VSOCK_OP_RESPONSE,       VIRTIO_VSOCK_OP_RST,
                                      VIRTIO_VSOCK_OP_CREDIT_REQUEST, VIRTIO_VSOCK_OP_SHUTDOWN,
                                      VIRTIO_VSOCK_OP_SHUTDOWN,       VIRTIO_VSOCK_OP_INVALID};
    uint8_t choice = take_below(input, 32);
    if (choice < 9) {
        send_packet(input, stream, VIRTIO_VSOCK_OP_RW, take_size(input, PATTERN_BYTES));
    } else if (choice < 17) {
        host_writes(stream, take_size(input, PATTERN_BYTES));
    } else if (choice < 22) {
        host_reads(stream, take_size(input, PATTERN_BYTES));
    } else if (choice < 25) {
        uint32_t unread = (uint32_t)stream->guest_received - stream->reported;
        stream->reported += unread - take_size(input, unread);
        send_packet(input, stream, VIRTIO_VSOCK_OP_CREDIT_UPDATE, 0);
    } else if (choice < 28) {
        send_packet(input, stream, TAKE_ONE_OF(input, others), 0);
    } else if (choice < 30) {
        answer(input, stream);
    } else if (choice < 31) {
        shutdown(stream->fd, (int)take_below(input, 3));
    } else {
        fd_close(&stream->fd);
    }
}

static void act(struct span *input)
{
    uint8_t choice = take_byte(input);
    if (choice == UINT8_MAX && !has_flooded) {
        flood(input);
    } else if (stream_count == 0 || (choice < 24 && stream_count < STREAMS_MAX)) {
        open_stream(input);
    } else if (choice < 64) {
        size_t count = 1 + take_size(input, 255), size = take_size(input, 70000);
        offer_buffers(input, count, size > 0 || guest_turn_hostile() ? size : 1);
    } else {
        act_on_stream(input, &streams[stream_count - 1 - take_size(input, stream_count - 1)]);
    }
}

static void completed(unsigned queue, const struct guest_request *request, struct span writable,
                      size_t written)
{
    if (queue != RECEIVE)
        return;
    struct virtio_vsock_hdr header;
    CHECK(written >= sizeof header);
    memcpy(&header, writable.data, sizeof header);
    CHECK(header.src_cid == HOST_CID && header.dst_cid == VSOCK_GUEST_CID);
    CHECK(written == sizeof header + header.len);
    CHECK((header.op == VIRTIO_VSOCK_OP_RW) == (header.len > 0));
    if (header.op == VIRTIO_VSOCK_OP_RST)
        return;

    CHECK(header.dst_port - FIRST_GUEST_PORT < stream_count);
    struct stream *stream = &streams[header.dst_port - FIRST_GUEST_PORT];
    if (header.op == VIRTIO_VSOCK_OP_REQUEST)
        stream->host_port = header.src_port;
    CHECK(header.src_port == stream->host_port && header.fwd_cnt <= stream->guest_sent);
    CHECK(memcmp(writable.data + sizeof header, content(stream, stream->guest_received),
                 header.len) == 0);
    stream->guest_received += header.len;
    CHECK(stream->guest_received <= MIN(stream->host_sent, stream->reported + stream->window));
}

void fuzz_set_up(void)
{
    static const struct guest_target target = {begin, end, create, act, completed};
    guest_set_up(&target, 64 * KIB);
}

void fuzz_run(struct span input)
{
    guest_run(input);
}

void fuzz_make_seeds(void)
{
    fuzz_seed_noise(64, 1000);
}
