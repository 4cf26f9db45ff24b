/* The tools for the sandbox's files. Their arguments have been checked. */
#pragma once

#include "api/mcp/answer.h"
#include "api/mcp/sandbox.h"

MUST_CHECK struct error *read_tool(struct sandbox *sandbox, json_t *arguments,
                                   struct answer *answer);
MUST_CHECK struct error *write_tool(struct sandbox *sandbox, json_t *arguments,
                                    struct answer *answer);
MUST_CHECK struct error *edit_tool(struct sandbox *sandbox, json_t *arguments,
                                   struct answer *answer);
MUST_CHECK struct error *list_tool(struct sandbox *sandbox, json_t *arguments,
                                   struct answer *answer);
