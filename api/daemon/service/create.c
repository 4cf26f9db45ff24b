#include "api/daemon/service/create.h"

#include <errno.h>

#include "api/daemon/access/ceilings.h"
#include "api/daemon/fleet/create.h"
#include "api/daemon/fleet/delete.h"
#include "api/daemon/fleet/kernels.h"
#include "api/daemon/fleet/volume_recovery.h"
#include "api/daemon/fleet/volume_vms.h"
#include "api/daemon/process/drives.h"
#include "api/daemon/service/expired.h"
#include "api/daemon/service/images.h"
#include "api/daemon/service/network.h"
#include "api/daemon/service/volumes.h"
#include "api/daemon/store/snapshots.h"
#include "api/daemon/vm/launch.h"

/* The first member of the request that says how to boot, or NULL. */
static const char *boot_field(const struct create_request *request)
{
    if (request->boot_choice.kernel)
        return "kernel";
    if (request->boot_choice.initrd)
        return "initrd";
    if (request->boot_choice.cmdline)
        return "cmdline";
    return request->has_drives ? "drives" : NULL;
}

static const char *image_of(const struct create_request *request)
{
    return request->image ? request->image : IMAGE_DEFAULT;
}

static struct error *check_request(const struct caller *caller,
                                   const struct create_request *request,
                                   const struct network *network)
{
    const struct principal *principal = caller->principal;
    TRY(ceilings_check_not_bound_to_vm(principal, "create another"));
    if (boot_field(request))
        TRY(ceilings_check_operator_field(principal, boot_field(request)));
    if (request->vsock_path || request->has_limits)
        TRY(ceilings_check_operator_field(principal, request->vsock_path ? "vsock" : "limits"));
    TRY(ceilings_check_create(principal, request->snapshot ? NULL : image_of(request), request->env,
                              network));
    TRY(rules_check(request->rules));
    return service_check_network(caller, network);
}

/* Another request may be copying it. Only a timeout that the client has set limits the wait. */
static struct error *pin_image(const struct caller *caller, const struct create_request *request,
                               struct image *image, struct image_pin *pin)
{
    uint64_t deadline_us =
        request->has_boot_timeout ? monotonic_us() + (uint64_t)request->boot.timeout_ms * 1000 : 0;
    AUTO(error_free)
    struct error *error = service_pin_image(caller, image_of(request), deadline_us, image, pin);
    if (error && error->errnum == ETIMEDOUT)
        return error_wrap(vm_boot_timeout_error(request->boot.timeout_ms), "%s", error->message);
    return TAKE(error);
}

static struct error *start_from_image(const struct caller *caller,
                                      const struct create_request *request, struct image_pin *pin,
                                      struct vm_record *record)
{
    const char *assets = caller_settings(caller)->assets, *kernel = request->boot_choice.kernel;
    AUTO_IMAGE struct image image = {0};
    TRY(pin_image(caller, request, &image, pin));
    int64_t image_mib = (int64_t)howmany(image.size, MIB);
    if (request->disk_mib && request->disk_mib < image_mib)
        return error_input("invalid_field",
                           "\"disk_mib\" must be at least %" PRId64
                           ", the size of the image \"%s\"",
                           image_mib, image.name.text);

    struct digest digest = kernel_digest(assets, kernel);
    struct spec draft = {
        .image = image.name.text,
        .image_digest = image.digest.text,
        .image_config = image.config,
        .kernel_name = kernel ? basename(kernel) : SPEC_BUILT_IN_KERNEL,
        .kernel_digest = unless_empty(digest.text),
        .env = request->env,
        .vcpus = request->vcpus ?: DEFAULT_VCPUS,
        .memory_mib = request->memory_mib ?: DEFAULT_MEMORY_MIB,
        .disk_mib = request->disk_mib ?: image_mib,
        .drive_count = request->drive_count,
        .boot = request->boot_choice,
    };
    memcpy(draft.drives, request->drives, sizeof draft.drives);
    return drives_record(&draft, &record->spec);
}

static struct error *check_size(const char *name, int64_t requested, int64_t fixed)
{
    if (!requested || requested == fixed)
        return NULL;
    return error_input("invalid_field", "\"%s\" is %" PRId64 " in the snapshot, and cannot change",
                       name, fixed);
}

static struct error *start_from_snapshot(const struct caller *caller,
                                         const struct create_request *request,
                                         struct vm_record *record)
{
    AUTO_SNAPSHOT struct snapshot snapshot = {0};
    TRY(expired_explain(
        caller, request->snapshot,
        snapshots_find(caller_store(caller), caller->principal, request->snapshot, &snapshot)));
    TRY(ceilings_apply_snapshot(caller->principal, &snapshot, request->env, &record->policy));
    const char *misplaced = request->image ? "image" : boot_field(request);
    if (misplaced || request->boot.cold)
        return error_input("invalid_field", "\"%s\" cannot be given with \"snapshot\"",
                           misplaced ? misplaced : "cold");
    TRY(check_size("vcpus", request->vcpus, snapshot.spec.vcpus));
    TRY(check_size("memory_mib", request->memory_mib, snapshot.spec.memory_mib));
    TRY(check_size("disk_mib", request->disk_mib, snapshot.spec.disk_mib));
    record->head = record->origin = snapshot.layer;
    record->snapshot = snapshot.id;
    return spec_with_env(&snapshot.spec, request->env, &record->spec);
}

static struct error *set_user_and_cwd(const struct create_request *request, struct spec *spec)
{
    if (!request->user && !request->cwd)
        return NULL;
    AUTO_SPEC struct spec before = *spec;
    struct spec draft = before;
    *spec = (struct spec){0};
    AUTO_JSON json_t *changes =
        json_pack("{s:s*, s:s*}", "user", request->user, "workdir", request->cwd);
    AUTO_JSON json_t *config = draft.image_config = json_copy(before.image_config);
    return json_object_update(config, changes) < 0 ? error_no_memory()
                                                   : spec_from_draft(&draft, spec);
}

static struct error *add_volumes(const struct caller *caller, const struct create_request *request,
                                 struct vm_record *record, struct volume_reservation *reservation)
{
    if (!request->volume_count)
        return NULL;
    AUTO_SPEC struct spec without = record->spec;
    record->spec = (struct spec){0};
    TRY(service_add_volumes(caller, &without, request->volumes, request->volume_count,
                            &record->spec));
    for (size_t i = without.volume_count; i < record->spec.volume_count; i++)
        TRY(ceilings_check_mount(caller->principal, &record->policy, record->spec.volumes[i].path));
    TRY(volumes_reserve(caller_fleet(caller), record->spec.volumes, record->spec.volume_count,
                        reservation));
    return fleet_recover_volumes(caller_fleet(caller), record);
}

struct error *service_create_vm(struct caller *caller, const struct create_request *request,
                                struct vm **vm)
{
    TRY(caller_authorize(caller, SCOPE_VMS));
    AUTO_NETWORK struct network network = {0};
    TRY(service_resolve_secrets(caller, NULL, &request->network, &network));
    TRY(check_request(caller, request, &network));
    bool by_operator = principal_is_operator(caller->principal);
    AUTO_IMAGE_PIN struct image_pin pin = {0};
    AUTO_VM_RECORD struct vm_record record = {
        .ref.name = name_from_text(request->name),
        .vsock_path = json_string(request->vsock_path),
        .ephemeral = request->ephemeral,
        .lifetime = request->lifetime,
        .policy = {.rules = json_incref(request->rules),
                   .network = network_copy(&network),
                   .rules_imposed = by_operator && json_array_size(request->rules),
                   .network_imposed = by_operator},
        .limits = by_operator ? request->limits : caller->principal->limits,
        .labels = request->labels ? json_incref(request->labels) : json_object(),
    };
    TRY(request->snapshot ? start_from_snapshot(caller, request, &record)
                          : start_from_image(caller, request, &pin, &record));
    TRY(ceilings_check_cwd(caller->principal, &record.policy, request->cwd));
    TRY(set_user_and_cwd(request, &record.spec));
    TRY(first_command_check(caller, &record.spec, &request->first));
    TRY(lifetime_check(&record.lifetime, &record.spec));
    AUTO_VOLUME_RESERVATION struct volume_reservation reservation = {0};
    TRY(add_volumes(caller, request, &record, &reservation));
    if (!record.policy.rules)
        record.policy.rules = json_array();
    if (!record.policy.rules || !record.labels || (request->vsock_path && !record.vsock_path))
        return error_no_memory();
    TRY(fleet_create(caller_fleet(caller), caller->principal, &record, &request->boot,
                     request->ttl_s, caller->key, vm));
    volume_reservation_end(&reservation);
    struct error *error = first_command_run(caller, *vm, &request->first);
    if (error)
        error_free(fleet_delete(caller_fleet(caller), *vm, NULL));
    return error;
}
