/* Turns a freshly booted kernel into a system that looks like the machine around it. */
#pragma once

#include "api/emulated/bytes.h"

/* Loads the modules, makes the plan's mounts, moves into them, and opens the link. */
MUST_CHECK struct error *system_start(const struct bytes *plan, int *link);

/* Writes out everything that is to outlive the host. No other process may be left. */
MUST_CHECK struct error *system_flush(const struct bytes *plan);
