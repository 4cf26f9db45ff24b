/* The tool that runs a command. Its arguments have been checked. */
#pragma once

#include "api/mcp/answer.h"
#include "api/mcp/sandbox.h"

MUST_CHECK struct error *run_tool(struct sandbox *sandbox, json_t *arguments,
                                  struct answer *answer);
