/* Snapshots: a name for a chain of sealed layers, with the spec of the VM that it came from. */
#pragma once

#include "api/daemon/vm.h"

/* Serves the body of POST /v1/vms/{vm}/snapshots, and returns the new row. */
MUST_CHECK struct error *snapshots_take(struct vm *vm, const json_t *request, json_t **snapshot);

/* The row, by id or name. */
MUST_CHECK struct error *snapshots_find(struct store *store, const char *key, json_t **snapshot);

/* The row of the first snapshot whose id sorts after `after`, or NULL. */
MUST_CHECK struct error *snapshots_next(struct store *store, const char *after, json_t **snapshot);

MUST_CHECK struct error *snapshots_describe(const json_t *snapshot, json_t **description);

/* The VMs and snapshots that descend from it keep the layers that they need. */
MUST_CHECK struct error *snapshots_delete(struct store *store, const char *key);

/* Reads every byte of its layers. `*bytes` is how many that was. */
MUST_CHECK struct error *snapshots_verify(struct store *store, const json_t *snapshot,
                                          uint64_t *bytes);

/* Fails if a snapshot has that name, which may be NULL. */
MUST_CHECK struct error *snapshots_check_name(struct store *store, const char *name);
