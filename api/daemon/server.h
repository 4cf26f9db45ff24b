/* The HTTP server. Each connection has a thread, so a slow client or VM holds up no other. */
#pragma once

#include "api/daemon/fleet.h"

struct server;

/* `listener` stays the caller's. */
MUST_CHECK struct error *server_start(struct fleet *fleet, int listener, struct server **server);

/* Hangs up on every client and waits for the handlers. Close the fleet first, so that they end. */
void server_stop(struct server *server);
