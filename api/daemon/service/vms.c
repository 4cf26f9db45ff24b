#include "api/daemon/service/vms.h"

#include "api/daemon/access/ceilings.h"
#include "api/daemon/fleet/delete.h"
#include "api/daemon/fleet/expiry.h"
#include "api/daemon/fleet/power.h"
#include "api/daemon/fleet/resume.h"
#include "api/daemon/service/expired.h"
#include "api/daemon/store/snapshots.h"
#include "api/daemon/vm/agent_stats.h"
#include "api/daemon/vm/change.h"
#include "api/daemon/vm/lifecycle.h"
#include "api/daemon/vm/reset.h"
#include "api/daemon/vm/state.h"
#include "api/daemon/vm/transit.h"
#include "base/text.h"
#include "base/thread.h"

struct error *service_find_vm(const struct caller *caller, const char *key, struct vm **vm)
{
    TRY(caller_authorize(caller, SCOPES_USING_VMS));
    TRY(expired_explain(
        caller, key, registry_find(&caller_fleet(caller)->registry, caller->principal, key, vm)));
    vm_await_move(*vm);
    return vm_is_listed(*vm) ? NULL : vm_ref_deleted_error(vm_ref_of(*vm));
}

struct error *service_outcome_for_vm(struct vm *vm, struct error *error)
{
    if (!error || text_equal(error->code, "shutting_down") || agent_call_was_aborted(error))
        return error;
    vm_await_move(vm);
    if (text_equal(error->code, "vm_moved"))
        return error;
    struct error *deleted = vm_check_exists(vm);
    if (!deleted)
        return error;
    error_free(error);
    return deleted;
}

struct error *service_next_vm(const struct caller *caller, const char *after, struct vm_info *info)
{
    TRY(caller_authorize(caller, SCOPES_USING_VMS));
    AUTO(vm_release)
    struct vm *vm = registry_next(&caller_fleet(caller)->registry, caller->principal, after);
    if (vm)
        *info = vm_describe(vm);
    return NULL;
}

struct error *service_get_vm(const struct caller *caller, struct vm *vm, struct vm_info *info)
{
    TRY(caller_authorize_vm(caller, vm, SCOPES_USING_VMS));
    *info = vm_describe(vm);
    return NULL;
}

struct error *service_change_vm(const struct caller *caller, struct vm *vm,
                                const struct vm_changes *changes, struct vm_info *info)
{
    TRY(caller_authorize_vm(caller, vm, SCOPE_VMS));
    TRY(rules_check(changes->rules));
    TRY(ceilings_check_change(caller->principal, vm_ref_of(vm), changes));
    if (!is_all_zeros(&changes->sizes, sizeof changes->sizes)) {
        HOLD(vm_operation_lock(vm));
        TRY(fleet_resize_vm(caller_fleet(caller), vm, caller->principal, changes->sizes));
    }
    struct error *error = vm_change(vm, changes, principal_is_operator(caller->principal));
    /* Also after an error: the change is made before its limits are applied. */
    *info = vm_describe(vm);
    expiry_note_vm(caller_fleet(caller), info->record.expires_ms);
    return error;
}

struct error *service_delete_vm(const struct caller *caller, struct vm *vm)
{
    TRY(caller_authorize_vm(caller, vm, SCOPE_VMS));
    return fleet_delete(caller_fleet(caller), vm, NULL);
}

struct error *service_pause(const struct caller *caller, struct vm *vm, struct vm_info *info)
{
    TRY(caller_authorize_vm(caller, vm, SCOPE_VMS));
    HOLD(vm_operation_lock(vm));
    /* Its client did not suspend it, and expects a pause that no call ends. */
    if (vm_suspend_reason(vm) == SUSPEND_IDLE)
        TRY(fleet_make_ready(caller_fleet(caller), vm));
    TRY(vm_pause(vm));
    *info = vm_describe(vm);
    return NULL;
}

struct error *service_resume(const struct caller *caller, struct vm *vm, struct vm_info *info)
{
    TRY(caller_authorize_vm(caller, vm, SCOPE_VMS));
    HOLD(vm_operation_lock(vm));
    TRY(fleet_resume(caller_fleet(caller), vm));
    *info = vm_describe(vm);
    return NULL;
}

struct error *service_suspend(const struct caller *caller, struct vm *vm, bool until_resumed,
                              struct vm_info *info)
{
    TRY(caller_authorize_vm(caller, vm, SCOPE_VMS));
    HOLD(vm_operation_lock(vm));
    TRY(vm_suspend(vm, until_resumed ? SUSPEND_UNTIL_RESUMED : SUSPEND_REQUESTED));
    *info = vm_describe(vm);
    return NULL;
}

static struct error *find_reset_target(const struct caller *caller, struct vm *vm, const char *key,
                                       struct snapshot *snapshot)
{
    AUTO_VM_POLICY struct vm_policy policy = vm_policy_of(vm);
    TRY(expired_explain(caller, key,
                        snapshots_find(caller_store(caller), caller->principal, key, snapshot)));
    TRY(ceilings_check_reset(caller->principal, vm_ref_of(vm), &policy, snapshot));
    return error_wrap(spec_check_same_machine(vm_spec(vm), &snapshot->spec),
                      "the snapshot \"%s\" is of another tree", key);
}

struct error *service_reset(const struct caller *caller, struct vm *vm, const char *snapshot,
                            bool check, struct vm_info *info)
{
    AUTO_SNAPSHOT struct snapshot target = {0};
    TRY(caller_authorize_vm(caller, vm, SCOPE_SNAPSHOTS));
    TRY(spec_check_savable(vm_spec(vm)));
    HOLD(vm_operation_lock(vm));
    if (snapshot)
        TRY(find_reset_target(caller, vm, snapshot, &target));
    TRY(vm_reset(vm, snapshot ? &target : NULL, check));
    TRY(fleet_wake(caller_fleet(caller), vm));
    *info = vm_describe(vm);
    return NULL;
}

struct error *service_fork(const struct caller *caller, struct vm *vm,
                           const struct fork_request *request, struct vm_list *copies)
{
    TRY(caller_authorize_vm(caller, vm, SCOPE_VMS));
    TRY(ceilings_check_not_bound_to_vm(caller->principal, "fork it"));
    return fleet_fork(caller_fleet(caller), vm, caller->principal, request, copies);
}

struct error *service_read_console(const struct caller *caller, struct vm *vm,
                                   struct buffer *console)
{
    TRY(caller_authorize_vm(caller, vm, SCOPE_VMS | SCOPE_EXEC));
    return vm_console(vm, console);
}

struct error *service_read_stats(const struct caller *caller, struct vm *vm,
                                 struct guest_stats *stats)
{
    AUTO(agent_call_close) struct agent_call *call = NULL;
    TRY(caller_authorize_vm(caller, vm, SCOPES_USING_VMS));
    TRY(fleet_open_passive_call(caller_fleet(caller), vm, caller->client_fd, &call));
    return agent_read_stats(call, stats);
}
