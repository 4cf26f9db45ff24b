#include "api/daemon/service/snapshots.h"

#include "api/daemon/access/ceilings.h"
#include "api/daemon/cluster/records.h"
#include "api/daemon/service/expired.h"
#include "api/daemon/store/damage.h"
#include "api/daemon/store/images.h"
#include "api/daemon/store/layers.h"
#include "api/daemon/store/snapshots.h"
#include "api/daemon/store/transaction.h"
#include "api/daemon/store/usage.h"
#include "base/text.h"
#include "base/thread.h"

static struct error *take_snapshot(const struct caller *caller, struct vm *vm,
                                   const struct snapshot_request *request,
                                   struct snapshot *snapshot)
{
    struct checkpoint checkpoint = {.live_rounds = request->live ? MACHINE_LIVE_ROUNDS_MAX : 1,
                                    .durable = request->durable};
    HOLD(vm_operation_lock(vm));
    TRY(snapshots_check_name(caller_store(caller), principal_owner(caller->principal),
                             request->name ?: ""));
    TRY(usage_check_snapshots(caller_store(caller), caller->principal, 1, &(uint64_t){0}));
    TRY(damage_check(caller_store(caller), vm_head(vm).text, vm_spec(vm)->image_digest));
    TRY(vm_checkpoint(vm, &checkpoint));

    /* Only now, since the operator may have imposed a policy during the save. */
    AUTO_VM_POLICY struct vm_policy policy = vm_policy_of(vm);
    AUTO_IMPOSED struct imposed imposed = {0};
    TRY(ceilings_imposed(caller->principal, vm_ref_of(vm), &policy, &imposed));
    return fleet_add_snapshot(caller_fleet(caller), vm, caller->principal, request, &checkpoint,
                              &imposed, snapshot);
}

struct error *service_take_snapshot(const struct caller *caller, struct vm *vm,
                                    const struct snapshot_request *request,
                                    struct snapshot *snapshot)
{
    TRY(caller_authorize_vm(caller, vm, SCOPE_SNAPSHOTS));
    return error_wrap(take_snapshot(caller, vm, request, snapshot), "take a snapshot");
}

struct error *service_get_snapshot(const struct caller *caller, const char *key,
                                   struct snapshot *snapshot)
{
    TRY(caller_authorize(caller, SCOPE_SNAPSHOTS));
    return expired_explain(caller, key,
                           snapshots_find(caller_store(caller), caller->principal, key, snapshot));
}

struct error *service_next_snapshot(const struct caller *caller, const char *after,
                                    struct snapshot *snapshot)
{
    TRY(caller_authorize(caller, SCOPE_SNAPSHOTS));
    return snapshots_next(caller_store(caller), caller->principal, after, snapshot);
}

struct error *service_delete_snapshot(const struct caller *caller, const char *key)
{
    const struct principal *principal = caller->principal;
    AUTO_SNAPSHOT struct snapshot snapshot = {0};
    TRY(service_get_snapshot(caller, key, &snapshot));
    if (!principal_is_operator(principal) &&
        !text_equal(snapshot.owner.text, principal_owner(principal)))
        return error_input("forbidden",
                           "the token was given the snapshot to use, and not to delete");
    AUTO_RECORD_CHANGE struct record_change change = {0};
    TRY(record_change_begin_if_shared(caller->service->cluster, RECORD_SNAPSHOT, snapshot.id.text,
                                      &change));
    TRY(fleet_delete_snapshot(caller_fleet(caller), &snapshot, principal, NULL));
    return record_change_commit(&change);
}

/* Once its files are open or pinned, a deletion no longer matters. */
static struct error *open_snapshot(const struct caller *caller, const char *key,
                                   struct snapshot *snapshot, struct chain_view *view,
                                   struct image_pin *pin)
{
    TRANSACTION(transaction, caller_store(caller));
    TRY(service_get_snapshot(caller, key, snapshot));
    images_pin(caller_store(caller), snapshot->spec.image_digest, pin);
    return error_wrap(chain_view_open(caller_store(caller), snapshot->layer.text, view),
                      "verify \"%s\"", key);
}

static struct error *verify_files(struct store *store, const struct spec *spec,
                                  const struct chain_view *view, uint64_t *bytes)
{
    struct check check = {CHECK_ON_DISK};
    TRY(chain_view_check(store, view, &check));
    TRY(layers_check(&view->files, spec));
    TRY(images_check(store, spec->image_digest, &check));
    *bytes = check.bytes_read;
    return NULL;
}

struct error *service_verify_snapshot(const struct caller *caller, const char *key,
                                      struct snapshot *snapshot, uint64_t *bytes)
{
    AUTO_WORK_SLOT struct work_slot slot = {0};
    TRY(caller_take_slot(caller, WORK_LONG, &slot));
    AUTO_CHAIN_VIEW struct chain_view view = {0};
    AUTO_IMAGE_PIN struct image_pin pin = {0};
    TRY(open_snapshot(caller, key, snapshot, &view, &pin));
    return error_wrap(verify_files(caller_store(caller), &snapshot->spec, &view, bytes),
                      "verify \"%s\"", key);
}
