/*
 * The start of an id, in place of all of it. Only the command line takes one: to the API, a delete
 * that is sent twice must never come to mean another VM.
 */
#pragma once

#include "api/cli/verb.h"
#include "api/common/names.h"

/*
 * If `text` starts the id of exactly one item of the list "/v1/`list`", and is no item's name,
 * sets `*id` to that. If it starts several, the error is "ambiguous_id". Else `*id` stays empty.
 */
MUST_CHECK struct error *id_prefix_find(struct client *client, const char *list, const char *kind,
                                        const char *text, struct id *id);

/* Does that to each operand and flag that the help calls VM, SNAPSHOT, TOKEN and so on. */
MUST_CHECK struct error *id_prefix_complete(const struct verb *verb, struct invocation *invocation);
