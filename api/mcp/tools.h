/* The tools that `cloche mcp` offers. Each is a call of the API, so rules and the audit apply. */
#pragma once

#include "api/mcp/sandbox.h"

/* The result of tools/list, or NULL without memory. */
json_t *tools_list(const struct sandbox *sandbox);

/*
 * The result of tools/call, in which a tool's failure is text for the model to read. It fails only
 * if there is no such tool, or with "interrupted".
 */
MUST_CHECK struct error *tools_call(struct sandbox *sandbox, const char *name, json_t *arguments,
                                    json_t **result);
