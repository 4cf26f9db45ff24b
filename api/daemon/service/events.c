#include "api/daemon/service/events.h"

#include "base/text.h"

/* The owner of all that the principal sees, or NULL if there may be several. */
static const char *sole_owner(const struct principal *principal)
{
    return principal_sees_all(principal) || principal->vm || approvals_are_of_others(principal) ||
                   json_array_size(principal->snapshots)
               ? NULL
               : principal_owner(principal);
}

struct error *service_open_events(const struct caller *caller, int64_t after, const char *vm,
                                  struct event_cursor *cursor)
{
    struct history *history = caller->service->history;
    TRY(caller_authorize(caller, EVENTS_SCOPES));
    *cursor = (struct event_cursor){
        caller, vm, after == EVENTS_FROM_NOW ? history_end(history) : (uint64_t)after};
    return history_read(history, sole_owner(caller->principal), cursor->after,
                        &(struct history_entry){0});
}

static bool is_visible(const struct principal *principal, const struct history_entry *entry)
{
    bool is_own = principal_is_operator(principal) ||
                  text_equal(entry->owner.text, principal_owner(principal));
    struct vm_ref vm = {entry->vm, entry->owner};
    if (entry->approval.text[0])
        return principal->scopes & SCOPE_APPROVE &&
               approvals_may_see(principal, &vm, &entry->asker);
    if (entry->image.text[0])
        return principal->scopes & (SCOPE_VMS | SCOPE_IMAGES) && is_own;
    if (entry->snapshot.text[0])
        return principal->scopes & SCOPE_SNAPSHOTS &&
               (is_own || principal_sees_all(principal) ||
                json_has_text(principal->snapshots, entry->snapshot.text));
    return principal->scopes & SCOPES_USING_VMS && principal_sees_vm(principal, &vm);
}

static bool is_about_vm(const struct history_entry *entry, const char *vm)
{
    return text_equal(entry->vm.text, vm) ||
           (!entry->snapshot.text[0] && text_equal(entry->name.text, vm));
}

struct error *event_cursor_next(struct event_cursor *cursor, struct history_entry *entry)
{
    do {
        TRY(history_read(cursor->caller->service->history, sole_owner(cursor->caller->principal),
                         cursor->after, entry));
        if (!entry->number)
            return NULL;
        cursor->after = entry->number;
    } while (!is_visible(cursor->caller->principal, entry) ||
             (cursor->vm && !is_about_vm(entry, cursor->vm)));
    return NULL;
}

struct error *event_cursor_await(const struct event_cursor *cursor)
{
    return history_await(cursor->caller->service->history, cursor->after,
                         cursor->caller->client_fd);
}
