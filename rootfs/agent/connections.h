/* The TCP connections that a snapshot brings along, whose far ends are gone. */
#pragma once

#include "base/error.h"

/*
 * Has the kernel send a segment on each connection to another machine. The gateway answers with a
 * reset if it does not know the connection, so a program that only reads finds out too. A
 * connection that is still good is none the worse.
 */
MUST_CHECK struct error *connections_probe(void);
