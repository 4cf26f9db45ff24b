#include "api/emulated/relay.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/queue.h>
#include <sys/socket.h>

#include "api/emulated/bytes.h"

#define MAX_PAYLOAD (64 * KIB)
#define WINDOW (256 * KIB)       /* a stream's credit at the start */
#define LINK_BACKLOG (128 * KIB) /* with this much waiting for the link, no socket is read */
#define SOCKETS_PER_STEP 8

/* Both ends come from one build and run on one architecture, so frames are native structures. */
enum frame_type {
    FRAME_OPEN = 1, /* value: the service */
    FRAME_DATA,     /* value: how many bytes follow */
    FRAME_CREDIT,   /* value: how many more bytes the receiver of this frame may send */
    FRAME_END,      /* the sender will send no more */
    FRAME_REFUSE,   /* the sender will take no more */
};

struct frame {
    uint32_t type;
    uint32_t stream;
    uint32_t value;
};

struct stream {
    LIST_ENTRY(stream) siblings;
    uint32_t id;
    int socket;
    bool watched;
    uint32_t watched_events;
    bool hung_up;

    /* From the socket to the link. */
    bool reading;
    uint32_t credit;

    /* From the link to the socket. */
    bool writing;
    bool end_received;
    struct bytes unwritten;
    uint32_t credit_owed;
};

struct relay {
    int link;
    int events;        /* an epoll of the link and of `socket_events` */
    int socket_events; /* an epoll of the streams' sockets */
    bool link_full;
    bool congested;
    struct bytes received;
    struct bytes unsent;
    LIST_HEAD(, stream) streams;
    size_t stream_count;
    uint32_t last_id;
    relay_connect_fn *connect;
    void *context;
};

static struct error *watch(int epoll, int operation, int fd, uint32_t events, void *tag)
{
    struct epoll_event event = {.events = events, .data.ptr = tag};
    return epoll_ctl(epoll, operation, fd, &event) < 0 ? error_host(errno, "watch a socket") : NULL;
}

static struct error *queue_frame(struct relay *relay, uint32_t type, uint32_t id, uint32_t value)
{
    struct frame frame = {.type = type, .stream = id, .value = value};
    return bytes_append(&relay->unsent, &frame, sizeof(frame));
}

static struct stream *stream_find(const struct relay *relay, uint32_t id)
{
    struct stream *stream;
    LIST_FOREACH(stream, &relay->streams, siblings)
        if (stream->id == id)
            return stream;
    return NULL;
}

static void stream_free(struct relay *relay, struct stream *stream)
{
    if (stream->watched)
        epoll_ctl(relay->socket_events, EPOLL_CTL_DEL, stream->socket, NULL);
    LIST_REMOVE(stream, siblings);
    relay->stream_count--;
    close(stream->socket);
    bytes_clear(&stream->unwritten);
    free(stream);
}

/* Follows every change to a stream: frees it if it is over, else watches for what it awaits. */
static struct error *stream_settle(struct relay *relay, struct stream *stream)
{
    if (!stream->reading && !stream->writing) {
        stream_free(relay, stream);
        return NULL;
    }
    uint32_t events =
        (stream->reading && stream->credit ? EPOLLIN : 0) | (stream->unwritten.size ? EPOLLOUT : 0);
    /* A hang-up cannot be masked, and would be reported for ever. */
    bool watched = events || !stream->hung_up;
    if (watched == stream->watched && events == stream->watched_events)
        return NULL;

    int operation = !watched ? EPOLL_CTL_DEL : stream->watched ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    stream->watched = watched;
    stream->watched_events = events;
    return watch(relay->socket_events, operation, stream->socket, events, stream);
}

static struct error *stream_add(struct relay *relay, uint32_t id, int socket)
{
    struct stream *stream = malloc(sizeof(*stream));
    if (!stream) {
        close(socket);
        return error_no_memory();
    }
    *stream = (struct stream){
        .id = id, .socket = socket, .reading = true, .writing = true, .credit = WINDOW};
    LIST_INSERT_HEAD(&relay->streams, stream, siblings);
    relay->stream_count++;
    return stream_settle(relay, stream);
}

static struct error *stream_refuse(struct relay *relay, struct stream *stream)
{
    stream->writing = false;
    bytes_clear(&stream->unwritten);
    return queue_frame(relay, FRAME_REFUSE, stream->id, 0);
}

static struct error *stream_write(struct relay *relay, struct stream *stream)
{
    if (stream->unwritten.size) {
        ssize_t count = send(stream->socket, bytes_front(&stream->unwritten),
                             stream->unwritten.size, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (count < 0)
            return errno == EAGAIN ? NULL : stream_refuse(relay, stream);
        bytes_drop(&stream->unwritten, count);
        stream->credit_owed += count;
    }
    if (stream->end_received && !stream->unwritten.size) {
        shutdown(stream->socket, SHUT_WR);
        stream->writing = false;
    } else if (stream->credit_owed >= WINDOW / 4) {
        TRY(queue_frame(relay, FRAME_CREDIT, stream->id, stream->credit_owed));
        stream->credit_owed = 0;
    }
    return NULL;
}

static struct error *stream_read(struct relay *relay, struct stream *stream)
{
    size_t limit = MIN(stream->credit, MAX_PAYLOAD);
    uint8_t *end = NULL;
    TRY(bytes_reserve(&relay->unsent, sizeof(struct frame) + limit, &end));
    ssize_t count = recv(stream->socket, end + sizeof(struct frame), limit, MSG_DONTWAIT);
    if (count < 0 && errno == EAGAIN)
        return NULL;
    if (count <= 0) {
        stream->reading = false;
        return queue_frame(relay, FRAME_END, stream->id, 0);
    }
    struct frame frame = {.type = FRAME_DATA, .stream = stream->id, .value = count};
    memcpy(end, &frame, sizeof(frame));
    relay->unsent.size += sizeof(frame) + count;
    stream->credit -= count;
    return NULL;
}

static struct error *serve_socket(struct relay *relay, struct stream *stream, uint32_t events)
{
    /* The refusal goes first, so that the far socket is hung up by the time it reads its end. */
    stream->hung_up |= (events & (EPOLLHUP | EPOLLERR)) != 0;
    if (stream->writing && stream->hung_up)
        TRY(stream_refuse(relay, stream));
    if (stream->writing && (events & EPOLLOUT))
        TRY(stream_write(relay, stream));
    if (stream->reading && stream->credit && (events & EPOLLIN))
        TRY(stream_read(relay, stream));
    return stream_settle(relay, stream);
}

static struct error *serve_sockets(struct relay *relay)
{
    /* epoll takes ready sockets in turns, so a small batch is also a fair one. */
    struct epoll_event events[SOCKETS_PER_STEP];
    int count = epoll_wait(relay->socket_events, events, SOCKETS_PER_STEP, 0);
    for (int i = 0; i < count; i++)
        TRY(serve_socket(relay, events[i].data.ptr, events[i].events));
    return NULL;
}

static struct error *accept_stream(struct relay *relay, const struct frame *frame)
{
    if (!relay->connect || stream_find(relay, frame->stream))
        return error_guest("stream %u was opened out of turn", frame->stream);
    int socket = relay->connect(relay->context, frame->value);
    if (socket >= 0)
        return stream_add(relay, frame->stream, socket);
    TRY(queue_frame(relay, FRAME_REFUSE, frame->stream, 0));
    return queue_frame(relay, FRAME_END, frame->stream, 0);
}

static struct error *accept_data(struct relay *relay, struct stream *stream, const uint8_t *data,
                                 size_t size)
{
    if (!stream->writing)
        return NULL;
    if (stream->unwritten.size + stream->credit_owed + size > WINDOW)
        return error_guest("stream %u sent more than its credit", stream->id);
    TRY(bytes_append(&stream->unwritten, data, size));
    return stream_write(relay, stream);
}

static struct error *accept_frame(struct relay *relay, const struct frame *frame,
                                  const uint8_t *payload)
{
    if (frame->type == FRAME_OPEN)
        return accept_stream(relay, frame);
    struct stream *stream = stream_find(relay, frame->stream);
    if (!stream)
        return NULL; /* it ended here while the frame was on its way */

    switch (frame->type) {
    case FRAME_DATA:
        TRY(accept_data(relay, stream, payload, frame->value));
        break;
    case FRAME_CREDIT:
        if (frame->value > WINDOW - stream->credit)
            return error_guest("stream %u was given too much credit", stream->id);
        stream->credit += frame->value;
        break;
    case FRAME_END:
        stream->end_received = true;
        if (stream->writing)
            TRY(stream_write(relay, stream));
        break;
    default:
        stream->reading = false;
        shutdown(stream->socket, SHUT_RD);
    }
    return stream_settle(relay, stream);
}

static struct error *accept_frames(struct relay *relay)
{
    struct frame frame;
    while (relay->received.size >= sizeof(frame)) {
        const uint8_t *front = bytes_front(&relay->received);
        memcpy(&frame, front, sizeof(frame));
        size_t payload_size = frame.type == FRAME_DATA ? frame.value : 0;
        if (frame.type < FRAME_OPEN || frame.type > FRAME_REFUSE || payload_size > MAX_PAYLOAD)
            return error_guest("the link carried a malformed frame");
        if (relay->received.size < sizeof(frame) + payload_size)
            break;
        TRY(accept_frame(relay, &frame, front + sizeof(frame)));
        bytes_drop(&relay->received, sizeof(frame) + payload_size);
    }
    return NULL;
}

/* A virtio-serial port gives a page at a time, so one read would be too little for a step. */
static struct error *read_link(struct relay *relay)
{
    for (size_t total = 0; total < WINDOW;) {
        uint8_t *end = NULL;
        TRY(bytes_reserve(&relay->received, MAX_PAYLOAD, &end));
        ssize_t count = read(relay->link, end, MAX_PAYLOAD);
        if (count < 0 && errno == EAGAIN)
            break;
        if (count <= 0)
            return error_host(count ? errno : 0, "the link closed");
        relay->received.size += count;
        total += count;
        TRY(accept_frames(relay));
    }
    return NULL;
}

static struct error *write_link(struct relay *relay)
{
    while (relay->unsent.size) {
        ssize_t count = write(relay->link, bytes_front(&relay->unsent), relay->unsent.size);
        if (count < 0 && errno == EAGAIN)
            break;
        if (count < 0)
            return error_host(errno, "the link closed");
        bytes_drop(&relay->unsent, count);
    }

    bool full = relay->unsent.size > 0;
    if (full != relay->link_full)
        TRY(watch(relay->events, EPOLL_CTL_MOD, relay->link, EPOLLIN | (full ? EPOLLOUT : 0),
                  NULL));
    relay->link_full = full;

    bool congested = relay->unsent.size >= LINK_BACKLOG;
    if (congested != relay->congested)
        TRY(watch(relay->events, EPOLL_CTL_MOD, relay->socket_events, congested ? 0 : EPOLLIN,
                  NULL));
    relay->congested = congested;
    return NULL;
}

struct error *relay_step(struct relay *relay)
{
    TRY(read_link(relay));
    if (!relay->congested)
        TRY(serve_sockets(relay));
    return write_link(relay);
}

struct error *relay_open(struct relay *relay, int socket, uint32_t service)
{
    if (relay->stream_count >= RELAY_MAX_STREAMS) {
        close(socket);
        return error_host(0, "the relay carries at most %d connections", RELAY_MAX_STREAMS);
    }
    do
        relay->last_id++;
    while (stream_find(relay, relay->last_id));
    TRY(stream_add(relay, relay->last_id, socket));
    TRY(queue_frame(relay, FRAME_OPEN, relay->last_id, service));
    return write_link(relay);
}

int relay_fd(const struct relay *relay)
{
    return relay->events;
}

size_t relay_stream_count(const struct relay *relay)
{
    return relay->stream_count;
}

struct error *relay_new(int link, relay_connect_fn *connect, void *context, struct relay **result)
{
    AUTO(relay_free) struct relay *relay = malloc(sizeof(*relay));
    if (!relay)
        return error_no_memory();
    *relay = (struct relay){
        .link = link,
        .events = epoll_create1(EPOLL_CLOEXEC),
        .socket_events = epoll_create1(EPOLL_CLOEXEC),
        .connect = connect,
        .context = context,
    };
    if (relay->events < 0 || relay->socket_events < 0 || fcntl(link, F_SETFL, O_NONBLOCK) < 0)
        return error_host(errno, "create a relay");
    TRY(watch(relay->events, EPOLL_CTL_ADD, link, EPOLLIN, NULL));
    TRY(watch(relay->events, EPOLL_CTL_ADD, relay->socket_events, EPOLLIN, NULL));
    *result = TAKE(relay);
    return NULL;
}

void relay_free(struct relay *relay)
{
    if (!relay)
        return;
    for (struct stream *stream = LIST_FIRST(&relay->streams), *next; stream; stream = next) {
        next = LIST_NEXT(stream, siblings);
        stream_free(relay, stream);
    }
    fd_close(&relay->events);
    fd_close(&relay->socket_events);
    bytes_clear(&relay->received);
    bytes_clear(&relay->unsent);
    free(relay);
}
