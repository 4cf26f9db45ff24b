/*
 * Joins a terminal, pipe or file to a tunnel. Those cannot be polled or made non-blocking in
 * general, so a thread copies between them and a socket.
 */
#pragma once

#include "base/error.h"

enum pump_direction {
    PUMP_FROM_FD,
    PUMP_TO_FD,
};

/*
 * Takes `fd`, and gives the socket for the tunnel. When either side ends, the thread closes both,
 * and then adds 1 to the eventfd `finished`, unless that is -1. SIGPIPE must be blocked.
 */
MUST_CHECK struct error *pump_start(int fd, enum pump_direction direction, int finished,
                                    int *socket);
