/* The "network" of a request to create a VM: {"tap", "address", "gateway"}. It may be NULL. */
#pragma once

#include "api/json.h"

MUST_CHECK struct error *network_check(const json_t *network);

/* Attaches to the TAP device, which the operator has made. Leaves `*fd` alone if there is none. */
MUST_CHECK struct error *network_open_tap(const json_t *network, int *fd);
