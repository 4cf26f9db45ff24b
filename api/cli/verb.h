/* A verb of the command line: its flags, its help, and what runs it. */
#pragma once

#include "api/cli/flag.h"
#include "api/client/client.h"

/* A verb with client_flags (--socket, --url and so on) gets a client. json_flags is --json. */
extern const struct flag client_flags[], json_flags[];

struct invocation {
    json_t *flags; /* the given ones, by name */
    char **operands;
    size_t operand_count;
    bool has_separator; /* "--" was given before the command */
    json_t *whole_ids;  /* holds the operands that were given as the start of an id */
    struct client_config config;
    struct client *client; /* for a verb with client_flags */
    int exit_code;         /* set by the verb; if it stays 0, an error chooses the code */
};

#define VERB_FLAG_TABLES_MAX 10

struct verb {
    const char *name;
    const char *alias;    /* or NULL */
    const char *operands; /* as the help shows them. Flags end where COMMAND begins */
    const char *summary;
    const char *details;  /* a paragraph, or NULL */
    const char *examples; /* lines */
    const struct flag *flags[VERB_FLAG_TABLES_MAX];
    size_t min_operands, max_operands;
    bool defaults_to_first; /* runs the first of `verbs` when none is named */
    int failure_code; /* the exit code for a mistake in the command line or an error, if not 1 */

    /* Exactly one of these three is set. */
    struct error *(*run)(struct invocation *invocation);
    int (*main)(int argc, char **argv); /* does its own parsing */
    const struct verb *const *verbs;    /* ends with NULL */
};

/* Copies the given flags of a table into a request, each under its `field`. */
MUST_CHECK struct error *flags_to_fields(const struct invocation *invocation,
                                         const struct flag *table, json_t *request);

/* Runs `act` on each operand, goes on after a failure, and prints each one that succeeded. */
MUST_CHECK struct error *for_each_operand(struct invocation *invocation,
                                          struct error *(*act)(struct client *, const char *));
MUST_CHECK struct error *for_each_operand_with_flags(struct invocation *invocation,
                                                     struct error *(*act)(const struct invocation *,
                                                                          const char *));
