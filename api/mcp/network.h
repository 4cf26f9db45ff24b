/* Telling the model what the sandbox's network allows, and what it has denied. */
#pragma once

#include "api/mcp/sandbox.h"

/* Sentences about a VM's "network", which may be NULL. A new string, or NULL without memory. */
char *network_describe(const json_t *network);

/*
 * Appends a line with the hosts that were denied since the last such line, and with what is allowed
 * now. It appends nothing if there are none, or if the token may not read the network log.
 */
void network_report_denials(struct sandbox *sandbox, struct buffer *text);
