#include "gateway/intercept/websocket.h"

/* RFC 6455, section 5.2. */
enum {
    FINAL = 0x80,
    RESERVED = 0x70,
    OPCODE = 0x0f,
    CONTINUATION = 0x00,
    CONTROL = 0x08,

    MASKED = 0x80,
    SHORT_LENGTH_MAX = 125,
    LENGTH_IN_2_BYTES = 126,
    LENGTH_IN_8_BYTES = 127,
};

/* A frame is passed on whole unless it is larger. */
#define FRAGMENT_BYTES (64 * KIB)

void websocket_release(struct websocket *websocket)
{
    buffer_release(&websocket->stream.held);
    buffer_release(&websocket->scrubbed);
    buffer_release(&websocket->control);
}

static size_t length_bytes(uint8_t code)
{
    return code == LENGTH_IN_8_BYTES ? 8 : code == LENGTH_IN_2_BYTES ? 2 : 0;
}

static bool has_header(const struct websocket *websocket)
{
    return websocket->header_size == 2 + length_bytes(websocket->header[1]);
}

static void write_header(struct buffer *output, uint8_t first, uint64_t length)
{
    uint8_t code = length <= SHORT_LENGTH_MAX ? length
                   : length <= UINT16_MAX     ? LENGTH_IN_2_BYTES
                                              : LENGTH_IN_8_BYTES;
    buffer_append(output, (uint8_t[]){first, code}, 2);
    for (size_t i = length_bytes(code); i-- > 0;)
        buffer_append(output, &(uint8_t){length >> 8 * i}, 1);
}

static bool begin_frame(struct websocket *websocket)
{
    uint8_t first = websocket->header[0], code = websocket->header[1];
    if (first & RESERVED || code & MASKED)
        return false;
    websocket->remaining = length_bytes(code) ? 0 : code;
    for (size_t i = 0; i < length_bytes(code); i++)
        websocket->remaining = websocket->remaining << 8 | websocket->header[2 + i];
    if (first & CONTROL)
        return first & FINAL && code <= SHORT_LENGTH_MAX;
    if (websocket->in_message)
        return (first & OPCODE) == CONTINUATION;
    websocket->in_message = true;
    websocket->opcode = first & OPCODE;
    return websocket->opcode != CONTINUATION;
}

static void pass_control(struct websocket *websocket, struct scrubber *scrubber,
                         struct span payload, struct buffer *output)
{
    buffer_append(&websocket->control, payload.data, payload.size);
    output->failed |= websocket->control.failed;
    if (websocket->remaining)
        return;
    write_header(output, websocket->header[0], websocket->control.size);
    scrub_all(scrubber, buffer_span(&websocket->control), output);
    websocket->control.size = 0;
}

static void pass_data(struct websocket *websocket, struct scrubber *scrubber, struct span payload,
                      struct buffer *output)
{
    struct buffer *scrubbed = &websocket->scrubbed;
    uint8_t final = websocket->remaining ? 0 : websocket->header[0] & FINAL;
    scrub_feed(scrubber, &websocket->stream, payload, scrubbed);
    if (final) {
        scrub_finish(&websocket->stream, scrubbed);
        websocket->in_message = false;
    }
    output->failed |= scrubbed->failed;
    if (websocket->remaining && scrubbed->size < FRAGMENT_BYTES)
        return;
    write_header(output, final | websocket->opcode, scrubbed->size);
    buffer_append(output, scrubbed->data, scrubbed->size);
    scrubbed->size = 0;
    websocket->opcode = CONTINUATION;
}

bool websocket_feed(struct websocket *websocket, struct scrubber *scrubber, struct span input,
                    struct buffer *output)
{
    while (input.size) {
        if (!has_header(websocket)) {
            websocket->header[websocket->header_size++] = input.data[0];
            span_advance(&input, 1);
            if (!has_header(websocket))
                continue;
            if (!begin_frame(websocket))
                return false;
        }
        struct span payload = {input.data, MIN(input.size, websocket->remaining)};
        span_advance(&input, payload.size);
        websocket->remaining -= payload.size;
        if (websocket->header[0] & CONTROL)
            pass_control(websocket, scrubber, payload, output);
        else
            pass_data(websocket, scrubber, payload, output);
        if (!websocket->remaining)
            websocket->header_size = 0;
    }
    return true;
}
