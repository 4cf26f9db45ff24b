#include "api/daemon/fleet/expiry.h"

#include "api/daemon/fleet/delete.h"
#include "api/daemon/fleet/power.h"
#include "api/daemon/fleet/snapshots.h"
#include "api/daemon/fleet/vm_jobs.h"
#include "api/daemon/store/snapshots.h"
#include "api/daemon/vm/change.h"
#include "api/daemon/vm/lifecycle.h"
#include "api/daemon/vm/state.h"
#include "base/log.h"
#include "base/text.h"
#include "base/thread.h"

#define RETRY_MS 10000

static struct error *stop_vm(struct fleet *fleet, struct vm *vm)
{
    AUTO(error_free)
    struct error *error =
        fleet_stop_vm(fleet, vm, &(struct stop_options){.timeout_ms = DEFAULT_STOP_TIMEOUT_MS});
    /* A guest must not be able to outstay its time by not shutting down. */
    return error && !text_equal(error->code, "shutting_down")
               ? fleet_stop_vm(fleet, vm, &(struct stop_options){.force = true})
               : TAKE(error);
}

static struct error *put_to_rest(struct fleet *fleet, struct vm *vm, enum on_expiry action)
{
    HOLD(vm_operation_lock(vm));
    /* It may have been given more time during the wait for the lock. */
    if (vm_expires_ms(vm))
        return NULL;
    vm_note_rest_by_expiry(vm);
    if (action == ON_EXPIRY_STOP)
        TRY(stop_vm(fleet, vm));
    else if (!vm_has_ended(vm))
        TRY(vm_suspend(vm, action == ON_EXPIRY_SUSPEND ? SUSPEND_EXPIRED : SUSPEND_UNTIL_RESUMED));
    return vm_change(vm, &(struct vm_changes){0}, false);
}

/* Each VM gets its own job, since this waits for the VM's process and operation lock. */
static void expire_vm(struct fleet *fleet, struct vm *vm)
{
    enum on_expiry action = ON_EXPIRY_DELETE;
    AUTO(error_free) struct error *error = vm_take_expiry(vm, &action);
    if (action == ON_EXPIRY_DELETE)
        fleet_delete_if_expired(fleet, vm);
    else
        error = put_to_rest(fleet, vm, action);
    if (!error || !vm_is_listed(vm))
        return;
    vm_give_back_expiry(vm, unix_now_ms() + RETRY_MS);
    pool_set_timer(fleet->pool, &fleet->expire_vms, RETRY_MS);
    log_error_limited(error_wrap(TAKE(error), "end the time of \"%s\"", vm_title(vm)));
}

static bool can_expire(struct vm *vm)
{
    return vm_expires_ms(vm) && vm_is_listed(vm) && !vm_is_in_transit(vm);
}

static struct error *submit_due_vms(struct fleet *fleet)
{
    AUTO_VM_LIST struct vm_list vms = {0};
    TRY(registry_select(&fleet->registry, can_expire, &vms));
    int64_t now_ms = unix_now_ms(), next_ms = INT64_MAX;
    for (size_t i = 0; i < vms.count; i++) {
        int64_t expires_ms = vm_expires_ms(vms.items[i]);
        if (expires_ms > now_ms)
            next_ms = MIN(next_ms, expires_ms);
        else if (expires_ms)
            TRY(fleet_submit_vm_job(fleet, vms.items[i], expire_vm));
    }
    expiry_note_vm(fleet, next_ms == INT64_MAX ? 0 : next_ms);
    return NULL;
}

static void expire_vms(void *context)
{
    struct fleet *fleet = context;
    struct error *error = submit_due_vms(fleet);
    if (error)
        pool_set_timer(fleet->pool, &fleet->expire_vms, RETRY_MS);
    log_error(error);
}

/* Deletes one if it is due. `*delay_ms` is when to look again, or -1. */
static struct error *delete_due_snapshot(struct fleet *fleet, int64_t *delay_ms)
{
    AUTO_SNAPSHOT struct snapshot snapshot = {0};
    TRY(snapshots_first_to_expire(fleet->context.store, &snapshot));
    *delay_ms = snapshot.expires_ms ? MAX(snapshot.expires_ms - unix_now_ms(), 0) : -1;
    if (*delay_ms != 0)
        return NULL;
    AUTO(error_free) struct error *error = fleet_delete_snapshot(fleet, &snapshot, NULL, "expired");
    /* An input error means that a client has deleted it first. */
    return error && error->kind != ERROR_INPUT ? TAKE(error) : NULL;
}

static void expire_snapshots(void *context)
{
    struct fleet *fleet = context;
    int64_t delay_ms = -1;
    struct error *error = delete_due_snapshot(fleet, &delay_ms);
    if (error || delay_ms >= 0)
        pool_set_timer(fleet->pool, &fleet->expire_snapshots, error ? RETRY_MS : delay_ms);
    log_error(error);
}

void expiry_start(struct fleet *fleet)
{
    fleet->expire_vms = (struct pool_job){expire_vms, fleet};
    fleet->expire_snapshots = (struct pool_job){expire_snapshots, fleet};
    pool_set_timer(fleet->pool, &fleet->expire_vms, 0);
    pool_set_timer(fleet->pool, &fleet->expire_snapshots, 0);
}

void expiry_note_vm(struct fleet *fleet, int64_t expires_ms)
{
    if (expires_ms)
        pool_set_timer(fleet->pool, &fleet->expire_vms, expires_ms - unix_now_ms());
}
