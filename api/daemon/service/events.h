/* Following the life-cycle events of what the caller may see. */
#pragma once

#include "api/daemon/service/caller.h"

#define EVENTS_SCOPES (SCOPES_USING_VMS | SCOPE_IMAGES | SCOPE_APPROVE)

#define EVENTS_FROM_NOW (-1)

/* The caller and `vm` must stay for as long as it is read. */
struct event_cursor {
    const struct caller *caller;
    const char *vm; /* an id or a name, for the events of that VM alone; or NULL */
    uint64_t after;
};

/* `after` is an event's number, 0 for all that are kept, or EVENTS_FROM_NOW. */
MUST_CHECK struct error *service_open_events(const struct caller *caller, int64_t after,
                                             const char *vm, struct event_cursor *cursor);

/* The entry's number is 0 if there is none yet. Fails if the cursor has fallen too far behind. */
MUST_CHECK struct error *event_cursor_next(struct event_cursor *cursor,
                                           struct history_entry *entry);

/* Waits until there may be another. Fails when the caller hangs up. */
MUST_CHECK struct error *event_cursor_await(const struct event_cursor *cursor);
