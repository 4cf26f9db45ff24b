/* Joins two stream sockets, in the calling thread. */
#pragma once

#include <stdint.h>

struct traffic {
    uint64_t received, sent;
};

/*
 * Copies bytes both ways, each at the pace of its reader, and passes a half-close on. Returns when
 * both directions have ended. Closes neither socket. The result counts the bytes of the first.
 */
struct traffic relay_sockets(int first, int second);
