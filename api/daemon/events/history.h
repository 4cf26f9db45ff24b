/*
 * At least LIMIT_KEPT_EVENTS life-cycle events, in memory, for GET /v1/events. Whoever owns the
 * most of them loses the oldest. Their numbers rise by one. They start from the time in
 * microseconds, so that a number from an earlier daemon is never taken for one of this daemon's.
 */
#pragma once

#include "api/daemon/events/bus.h"

struct history;

MUST_CHECK struct error *history_new(struct bus *bus, struct history **history);
void history_free(struct history *history);

/* Ids and texts are empty where they do not apply. */
struct history_entry {
    uint64_t number;
    int64_t time_ms;
    enum event_type type;
    struct id vm, snapshot, owner, approval, asker;
    struct name name; /* of the snapshot, or else of the VM */
    struct image_name image;
    char reason[256];
};

/* Such as "vm.created". */
const char *history_type_name(enum event_type type);

/* The number of the latest entry. */
uint64_t history_end(struct history *history);

/*
 * The one that follows `after`, or with 0 the oldest. Its number is 0 if it is yet to come. Fails
 * with "events_lost" if one of those that follow is gone: of `owner`, or with NULL of anybody.
 */
MUST_CHECK struct error *history_read(struct history *history, const char *owner, uint64_t after,
                                      struct history_entry *entry);

/* Waits until there may be one that follows `after`. Fails when `client_fd` hangs up. */
MUST_CHECK struct error *history_await(struct history *history, uint64_t after, int client_fd);

/*
 * When the VM or the snapshot with this id or name expired, or 0 if that is not what last happened
 * to one. `deletion` is the type of its event. The empty `owner` is the operator.
 */
int64_t history_expiry_of(struct history *history, enum event_type deletion, const char *key,
                          const char *owner);
