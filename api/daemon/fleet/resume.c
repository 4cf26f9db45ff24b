#include "api/daemon/fleet/resume.h"

#include "api/daemon/fleet/admission.h"
#include "api/daemon/fleet/kernels.h"
#include "api/daemon/vm/change.h"
#include "api/daemon/vm/identity.h"
#include "api/daemon/vm/idle.h"
#include "api/daemon/vm/lifecycle.h"
#include "api/daemon/vm/power.h"
#include "api/daemon/vm/state.h"
#include "base/log.h"
#include "base/thread.h"

struct error *fleet_finish_boot(struct fleet *fleet, struct vm *vm, int64_t timeout_ms)
{
    struct digest kernel = kernel_digest(fleet->context.settings->assets, vm_spec(vm)->boot.kernel);
    return vm_finish_boot(vm, &kernel, timeout_ms);
}

struct error *fleet_ensure_process(struct fleet *fleet, struct vm *vm)
{
    if (vm_state_of(vm) == VM_BOOTING)
        return fleet_finish_boot(fleet, vm, DEFAULT_BOOT_TIMEOUT_MS);
    TRY(vm_check_alive(vm));
    if (vm_state_of(vm) == VM_SUSPENDED)
        TRY(admission_admit_again(fleet, vm, VM_RESUMING));
    if (vm_state_of(vm) != VM_RESUMING)
        return vm_check_exists(vm);
    AUTO_RESTORE_HINTS struct restore_hints hints = prefetch_use(fleet->prefetch, vm);
    return vm_finish_resume(vm, &hints);
}

struct error *fleet_make_ready(struct fleet *fleet, struct vm *vm)
{
    TRY(fleet_ensure_process(fleet, vm));
    return identity_send_if_stale(vm);
}

static void renew_expiry(struct fleet *fleet, struct vm *vm)
{
    if (!vm_lifetime_of(vm).resume_ttl_s)
        return;
    log_error(vm_change(vm, &(struct vm_changes){.renews_ttl = true}, false));
    if (vm_expires_ms(vm))
        pool_set_timer(fleet->pool, &fleet->expire_vms, vm_expires_ms(vm) - unix_now_ms());
}

struct error *fleet_wake(struct fleet *fleet, struct vm *vm)
{
    bool resumes = vm_visible_state(vm) == VM_SUSPENDED && vm_suspend_reason(vm) != SUSPEND_IDLE;
    struct error *error = fleet_make_ready(fleet, vm);
    if (resumes && vm_state_of(vm) == VM_RUNNING)
        renew_expiry(fleet, vm);
    return error;
}

struct error *fleet_resume(struct fleet *fleet, struct vm *vm)
{
    bool was_paused = vm_state_of(vm) == VM_PAUSED;
    TRY(vm_unpause(vm));
    if (was_paused)
        renew_expiry(fleet, vm);
    vm_note_activity(vm);
    return fleet_wake(fleet, vm);
}

struct error *fleet_make_ready_to_run(struct fleet *fleet, struct vm *vm)
{
    if (vm_suspend_reason(vm) == SUSPEND_UNTIL_RESUMED)
        return vm_until_resumed_error(vm);
    TRY(fleet_wake(fleet, vm));
    return vm_visible_state(vm) == VM_PAUSED
               ? error_input("vm_paused", "the VM \"%s\" is paused", vm_title(vm))
               : NULL;
}

struct error *fleet_open_call(struct fleet *fleet, struct vm *vm, int client_fd,
                              struct agent_call **call)
{
    TRY(agent_call_open_if_ready(vm, call));
    if (!*call) {
        HOLD(vm_operation_lock(vm));
        TRY(fleet_make_ready_to_run(fleet, vm));
        TRY(agent_call_open_in_operation(vm, call));
    }
    (*call)->is_tool_call = true;
    (*call)->client_fd = client_fd;
    return NULL;
}

struct error *fleet_open_passive_call(struct fleet *fleet, struct vm *vm, int client_fd,
                                      struct agent_call **call)
{
    TRY(agent_call_open_if_ready(vm, call));
    if (!*call) {
        HOLD(vm_operation_lock(vm));
        if (vm_state_of(vm) == VM_SUSPENDED)
            return error_input("vm_suspended", "the VM \"%s\" is suspended", vm_title(vm));
        TRY(fleet_make_ready_to_run(fleet, vm));
        TRY(agent_call_open_in_operation(vm, call));
    }
    agent_call_make_passive(*call);
    (*call)->is_tool_call = true;
    (*call)->client_fd = client_fd;
    return NULL;
}

struct error *fleet_connect_vsock(struct fleet *fleet, struct vm *vm, uint32_t port, int fd)
{
    HOLD(vm_operation_lock(vm));
    TRY(fleet_make_ready_to_run(fleet, vm));
    vm_note_activity(vm);
    AUTO(hypervisor_release) struct hypervisor *hypervisor = vm_process(vm);
    return hypervisor_connect(hypervisor, port, fd, true);
}
