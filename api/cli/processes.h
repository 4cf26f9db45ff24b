/* A VM's background processes, as `ps`, `logs` and `kill` name them. */
#pragma once

#include "api/client/client.h"

MUST_CHECK struct error *processes_list(struct client *client, const char *vm, json_t **processes);

/* `text` is an id, the start of one, or a pid. `*id` is a string. */
MUST_CHECK struct error *processes_find(struct client *client, const char *vm, const char *text,
                                        json_t **id);
