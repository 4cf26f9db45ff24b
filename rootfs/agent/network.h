/* The guest's network interfaces. */
#pragma once

#include "base/error.h"

MUST_CHECK struct error *network_start_loopback(void);

/*
 * Gives eth0 an IPv4 address such as "192.0.2.2/24", a hardware address made from it, and a default
 * route if there is a `gateway`. With `address` NULL, eth0 goes down and loses them.
 */
MUST_CHECK struct error *network_configure(const char *address, const char *gateway);
