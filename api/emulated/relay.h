/*
 * Carries many Unix stream sockets over one byte stream, the link, with a relay at each end of it.
 * One end opens streams and the other connects them. Each stream has its own credit, so a reader
 * that stalls holds up nobody else. Closing or shutting down a socket, in either direction, does
 * the same to its counterpart, after the data that went before.
 *
 * A relay belongs to one thread and never blocks.
 */
#pragma once

#include "base/error.h"

#define RELAY_MAX_STREAMS 2048

struct relay;

/* Answers the other end's relay_open with a socket that the relay then owns, or with -1. */
typedef int relay_connect_fn(void *context, uint32_t service);

/* `link` stays the caller's, and is made non-blocking. The end that opens passes no `connect`. */
MUST_CHECK struct error *relay_new(int link, relay_connect_fn *connect, void *context,
                                   struct relay **result);
void relay_free(struct relay *relay);
DEFINE_AUTO(struct relay *, relay_free)

/* Joins `socket` to what the other end has for `service`. Takes the socket, also on failure. */
MUST_CHECK struct error *relay_open(struct relay *relay, int socket, uint32_t service);

/* Readable whenever relay_step has work to do. */
int relay_fd(const struct relay *relay);

/* Moves what can be moved now. After an error, which means a broken link, only free the relay. */
MUST_CHECK struct error *relay_step(struct relay *relay);

size_t relay_stream_count(const struct relay *relay);
