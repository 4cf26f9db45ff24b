/* The one VM of an MCP session, and its checkpoints. */
#pragma once

#include "api/client/client.h"

#define SANDBOX_CHECKPOINTS_MAX 1000
#define SANDBOX_SHELLS_MAX 64

struct sandbox {
    struct client *client;
    const json_t *create_body; /* the body that creates the VM; NULL if the user named a VM */
    char *vm;                  /* its id or name, once there is one */
    json_t *checkpoints;       /* the ids of snapshots by name, the latest last */
    json_t *shells;            /* their ids by name */
    unsigned next_number;
    char *network_text;           /* what its network allowed at the start, for the model */
    struct time_text last_denial; /* of those that the model has been told of */
};

/* Creates the VM, unless there is one already. */
MUST_CHECK struct error *sandbox_open(struct sandbox *sandbox);

/*
 * Posts `body` to exec, in the shell of that name unless that is NULL. A shell that is not there,
 * has ended or was rewound away is opened, and then `*is_new_shell` is set.
 */
MUST_CHECK struct error *sandbox_exec(struct sandbox *sandbox, const char *shell, json_t *body,
                                      json_t **result, bool *is_new_shell);

/* Replaces any checkpoint of that name. A NULL name is generated. `*given` is the name used. */
MUST_CHECK struct error *sandbox_checkpoint(struct sandbox *sandbox, const char *name,
                                            char **given);

/* A NULL name means the latest checkpoint. `*reached` is the name used. */
MUST_CHECK struct error *sandbox_rewind(struct sandbox *sandbox, const char *name, char **reached);

/* Deletes the checkpoints and the shells, and the VM if this session created it. */
void sandbox_close(struct sandbox *sandbox);
