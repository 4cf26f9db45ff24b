/* The verbs of `cloche`, and the flags that several of them take. */
#pragma once

#include "api/cli/verb.h"

extern const struct verb verb_serve, verb_run, verb_create, verb_ps, verb_inspect, verb_update,
    verb_exec, verb_shell, verb_logs, verb_forward, verb_pause, verb_resume, verb_suspend,
    verb_reset, verb_fork, verb_rm, verb_snapshot, verb_stop, verb_start, verb_reboot, verb_commit;

/* Below `cloche snapshot`. */
extern const struct verb verb_snapshot_tree, verb_snapshot_export, verb_snapshot_import;

extern const struct verb verb_kill;
extern const struct verb verb_cp, verb_image, verb_network, verb_secret, verb_volume, verb_df,
    verb_prune;
extern const struct verb verb_token, verb_approvals, verb_audit, verb_events, verb_inventory,
    verb_top, verb_mcp, verb_front, verb_build, verb_compose;

extern const struct verb verb_share, verb_ssh_key, verb_hosts, verb_move, verb_drain, verb_console;

/* How an image is pulled: --authfile and --insecure. */
extern const struct flag registry_flags[];

/* The fields of POST /v1/vms, and those of its "network". */
extern const struct flag create_flags[], policy_flags[];
MUST_CHECK struct error *policy_from_flags(const struct invocation *invocation, json_t *policy);

/* Fills in the body of POST /v1/vms from those two tables and from --rule. */
MUST_CHECK struct error *create_request(const struct invocation *invocation, json_t *request);

/* For a VM that outlasts one command: its defaults, what it starts, and when it is ready. */
extern const struct flag start_flags[];
MUST_CHECK struct error *start_from_flags(const struct invocation *invocation, json_t *request);

/* --rule, and the "rules" that it adds to a request. */
extern const struct flag rule_flags[];
MUST_CHECK struct error *rules_from_flags(const struct invocation *invocation, json_t *request);

/* The "volumes" that --volume, one of create_flags, adds to a request. */
MUST_CHECK struct error *volumes_from_flags(const struct invocation *invocation, json_t *request);

/* list_flags has --label and --quiet. only_ids_flags has just --quiet, for lists without labels. */
extern const struct flag list_flags[], only_ids_flags[];

int cli_doctor(int argc, char **argv);
