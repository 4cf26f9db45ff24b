/*
 * Finds the ids in a JSON-RPC message that cannot be parsed, so that its requests can be refused by
 * id. A client would otherwise wait for ever. The message comes in pieces and is not kept.
 */
#pragma once

#include "base/buffer.h"

#define REQUEST_ID_BYTES_MAX 1024
#define REQUEST_IDS_MAX 4096

/* All zeros is the start of a message. */
struct request_ids {
    struct buffer found; /* each as the JSON text that was sent, and a NUL */
    size_t count;
    bool is_batch;

    size_t depth;
    bool in_string, after_backslash;
    char member[sizeof "\"id\":" + REQUEST_ID_BYTES_MAX]; /* the current one, without spaces */
    size_t member_size;                                   /* may be more than was kept */
};

void request_ids_scan(struct request_ids *ids, struct span piece);

/* At the end of the message, which may have been cut off. */
void request_ids_finish(struct request_ids *ids);

/* Leaves it ready for another message. */
void request_ids_release(struct request_ids *ids);
