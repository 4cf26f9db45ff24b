/*
 * Scrubs what a WebSocket server sends (RFC 6455), message by message: a value is found across
 * fragments, and the end of a message is never held back. For that, a message may reach the guest
 * in other fragments than it came in, as section 5.4 allows.
 */
#pragma once

#include "gateway/intercept/scrubber.h"

/* All zeros is a stream before its first frame. */
struct websocket {
    uint8_t header[10];
    size_t header_size;
    uint64_t remaining; /* of the frame's payload, once its header is whole */
    bool in_message;
    uint8_t opcode; /* of the next fragment that the guest gets */
    struct scrub_stream stream;
    struct buffer scrubbed, control;
};

void websocket_release(struct websocket *websocket);

/* False at a frame that is malformed, masked, or an extension's. */
MUST_CHECK bool websocket_feed(struct websocket *websocket, struct scrubber *scrubber,
                               struct span input, struct buffer *output);
