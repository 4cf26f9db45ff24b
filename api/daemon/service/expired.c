#include "api/daemon/service/expired.h"

#include "api/daemon/events/history.h"
#include "api/daemon/model/lifetime.h"
#include "base/text.h"

struct error *expired_explain(const struct caller *caller, const char *key, struct error *error)
{
    bool is_vm = error && text_equal(error->code, "vm_not_found");
    if (!error || caller->principal->grant ||
        !(is_vm || text_equal(error->code, "snapshot_not_found")))
        return error;
    int64_t expired_ms = history_expiry_of(caller->service->history,
                                           is_vm ? EVENT_VM_DELETED : EVENT_SNAPSHOT_DELETED, key,
                                           principal_owner(caller->principal));
    return expired_ms ? error_expired(error, expired_ms) : error;
}
