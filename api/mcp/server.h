/* The Model Context Protocol on standard input and output: JSON-RPC 2.0, a message on each line. */
#pragma once

#include "api/mcp/sandbox.h"

#define MCP_MESSAGE_BYTES_MAX (64 * MIB)
#define MCP_QUEUE_MAX 256

/*
 * Carries out tool calls one after the other, in the order of their coming. All else is answered
 * meanwhile. Returns at the end of the input once those are done, and at once if the client has
 * gone or `signal_fd` is readable.
 */
MUST_CHECK struct error *mcp_serve(struct sandbox *sandbox, int signal_fd);
