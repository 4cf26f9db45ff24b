/* Ports of this machine that lead to ports of a guest. */
#pragma once

#include <stdio.h>

#include "api/client/client.h"

/*
 * Listens as each "[[ADDRESS:]LOCAL:]GUEST" of `specifications` says, and tells `report` where. A
 * thread relays connections until the program ends, so call it only once.
 */
MUST_CHECK struct error *forward_start(const struct client_config *config, const char *vm,
                                       const char *service, const json_t *specifications,
                                       FILE *report);
