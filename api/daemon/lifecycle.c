#include "api/daemon/lifecycle.h"

#include "api/daemon/admission.h"
#include "api/daemon/bounds.h"
#include "api/daemon/checkpoint.h"
#include "api/daemon/identity.h"
#include "api/daemon/launch.h"
#include "base/log.h"
#include "base/thread.h"

static struct error *set_paused(struct vm *vm, bool paused)
{
    TRY(paused ? hypervisor_pause(vm->hypervisor) : hypervisor_resume(vm->hypervisor));
    HOLD(&vm->lock);
    vm->pause_count++;
    if (!vm->reason)
        vm->state = paused ? VM_PAUSED : VM_RUNNING;
    return NULL;
}

/* Synced, lest a crash of the host bring back an instant that the VM has left, or lose one that it
 * is. */
static struct error *record_suspended(struct vm *vm, bool suspended)
{
    struct store *store = vm->fleet->store;
    TRY(store_run(store, "UPDATE vms SET suspended = ?2 WHERE id = ?1", "si", vm->id.text,
                  (int64_t)suspended));
    struct error *error = store_sync(store);
    if (error)
        log_error(store_run(store, "UPDATE vms SET suspended = NOT suspended WHERE id = ?1", "s",
                            vm->id.text));
    return error;
}

void lifecycle_park(struct vm *vm)
{
    vm_drop_process(vm);
    HOLD(&vm->lock);
    vm->state = VM_SUSPENDED;
}

static struct error *admit(struct vm *vm)
{
    HOLD(&vm->fleet->lock);
    return admission_check(vm->fleet, &vm->spec, true);
}

static struct error *revive(struct vm *vm)
{
    TRY(admit(vm));
    struct error *error = launch_restore(vm);
    if (!error)
        error = set_paused(vm, false);
    if (!error)
        error = record_suspended(vm, false);
    if (error)
        lifecycle_park(vm);
    return error_wrap(error, "resume \"%s\"", vm_title(vm));
}

static bool takes_calls(struct vm *vm)
{
    HOLD(&vm->lock);
    return vm->takes_calls;
}

struct error *lifecycle_make_ready(struct vm *vm)
{
    TRY(vm_check_alive(vm));
    if (!vm->hypervisor)
        TRY(revive(vm));
    return takes_calls(vm) || vm_is_paused(vm) ? NULL : identity_send(vm, AGENT_PATIENCE_MS);
}

struct error *lifecycle_await_calls(struct vm *vm)
{
    if (!takes_calls(vm)) {
        HOLD(&vm->turn);
        TRY(lifecycle_make_ready(vm));
    }
    TRY(vm_check_alive(vm));
    return vm_is_paused(vm) ? error_input("vm_paused", "the VM \"%s\" is paused", vm_title(vm))
                            : NULL;
}

struct error *lifecycle_pause(struct vm *vm)
{
    HOLD(&vm->turn);
    TRY(vm_check_alive(vm));
    return vm->hypervisor ? set_paused(vm, true) : NULL;
}

struct error *lifecycle_resume(struct vm *vm)
{
    HOLD(&vm->turn);
    TRY(vm_check_alive(vm));
    if (vm->hypervisor)
        TRY(set_paused(vm, false));
    return lifecycle_make_ready(vm);
}

static struct error *save_for_suspend(struct vm *vm)
{
    TRY(checkpoint_make(vm, &(struct checkpoint){.durable = true}));
    return record_suspended(vm, true);
}

struct error *lifecycle_suspend(struct vm *vm)
{
    HOLD(&vm->turn);
    TRY(vm_check_alive(vm));
    if (!vm->hypervisor)
        return NULL;
    TRY(spec_check_savable(&vm->spec));

    /* Calls that come from now on wait for the turn, and then bring the VM back. */
    bool was_paused = vm_is_paused(vm);
    vm_interrupt_calls(vm, "vm_suspended");
    TRY(hypervisor_pause(vm->hypervisor));
    struct error *error = save_for_suspend(vm);
    if (!error)
        lifecycle_park(vm);
    else if (!was_paused)
        log_error(hypervisor_resume(vm->hypervisor));
    return error;
}
