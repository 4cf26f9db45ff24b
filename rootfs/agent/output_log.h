/*
 * The latest AGENT_LOG_BYTES of a process's output: both streams in the order of their arrival,
 * under one offset that only grows. All zeros is an empty log.
 */
#pragma once

#include "base/buffer.h"
#include "rootfs/protocol/protocol.h"

struct output_log {
    uint8_t *ring;        /* mapped on first use, so only what was written takes memory */
    uint8_t *from_stderr; /* a bit for each byte of the ring */
    uint64_t end;
};

/* Without memory for the ring, the bytes are lost. */
void output_log_append(struct output_log *log, enum stream stream, struct span bytes);

/*
 * Up to a chunk of one stream at `*offset`, which first moves up to the oldest byte still held.
 * Empty at the end. Valid until the next append.
 */
struct span output_log_read(const struct output_log *log, uint64_t *offset, enum stream *stream);

uint64_t output_log_held(const struct output_log *log);
void output_log_release(struct output_log *log);
