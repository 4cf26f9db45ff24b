#include <net/if.h>

#include "api/daemon/routes/endpoints.h"
#include "api/daemon/routes/page.h"

/* Leaves room for what the daemon puts before it. */
#define CMDLINE_BYTES (MACHINE_CMDLINE_MAX - 128)

static const struct field drive_fields[] = {
    {"path", FIELD_TEXT, 1, LIMIT_PATH_BYTES, .required = true},
    {"read_only", FIELD_BOOLEAN},
    {0},
};

static const struct field network_fields[] = {
    {"tap", FIELD_TEXT, 1, IFNAMSIZ - 1},
    {"address", FIELD_TEXT, 1, 64},
    {"gateway", FIELD_TEXT, 1, 64},
    {0},
};

static const struct field vsock_fields[] = {
    {"path", FIELD_TEXT, 1, LIMIT_PATH_BYTES, .required = true},
    {0},
};

static const struct field create_fields[] = {
    {"name", FIELD_NAME},
    {"image", FIELD_TEXT, 1, LIMIT_PATH_BYTES},
    {"snapshot", FIELD_TEXT, 1, LIMIT_PATH_BYTES},
    {"vcpus", FIELD_INTEGER, 1, MACHINE_VCPUS_MAX},
    {"memory_mib", FIELD_INTEGER, MACHINE_MEMORY_MIN / MIB, MACHINE_MEMORY_MAX / MIB},
    {"disk_mib", FIELD_INTEGER, 1, MACHINE_DISK_MAX / MIB},
    {"env", FIELD_MAP, 0, LIMIT_ENV_BYTES},
    {"labels", FIELD_MAP, 0, LIMIT_LABEL_BYTES},
    {"ttl_s", FIELD_INTEGER, 1, LIMIT_TTL_S},
    {"cold", FIELD_BOOLEAN},
    {"boot_timeout_ms", FIELD_INTEGER, 1, LIMIT_BOOT_TIMEOUT_MS},
    {"network", FIELD_OBJECT, .members = network_fields},
    {"vsock", FIELD_OBJECT, .members = vsock_fields},
    {"kernel", FIELD_TEXT, 1, LIMIT_PATH_BYTES},
    {"initrd", FIELD_TEXT, 1, LIMIT_PATH_BYTES},
    {"cmdline", FIELD_TEXT, 0, CMDLINE_BYTES},
    {"drives", FIELD_OBJECTS, 0, MACHINE_DRIVES_MAX, .members = drive_fields},
    {0},
};

static struct error *show_vm(struct request *request)
{
    json_t *description = NULL;
    TRY(vm_describe(request->vm, &description));
    return respond_json(request, description);
}

const struct endpoint endpoint_get_vm = {show_vm};

static struct error *create_vm(struct request *request)
{
    TRY(fleet_create(request->fleet, request->body, &request->vm));
    return show_vm(request);
}

const struct endpoint endpoint_create_vm = {create_vm, .body = create_fields, .creates = true};

static struct error *next_vm(struct request *request, const char *after, json_t **item)
{
    AUTO(vm_release) struct vm *vm = fleet_next(request->fleet, after);
    return vm ? vm_describe(vm, item) : NULL;
}

static struct error *list_vms(struct request *request)
{
    return respond_page(request, "vms", "id", next_vm);
}

const struct endpoint endpoint_list_vms = {list_vms, .query = page_query};

static const struct field change_fields[] = {
    {"labels", FIELD_MAP, 0, LIMIT_LABEL_BYTES, .nullable = true},
    {"ttl_s", FIELD_INTEGER, 1, LIMIT_TTL_S, .nullable = true},
    {0},
};

static struct error *change_vm(struct request *request)
{
    TRY(vm_change(request->vm, request->body));
    return show_vm(request);
}

const struct endpoint endpoint_change_vm = {change_vm, .body = change_fields};

static struct error *destroy_vm(struct request *request)
{
    fleet_destroy(request->vm);
    return NULL;
}

const struct endpoint endpoint_destroy_vm = {destroy_vm};

static struct error *pause_vm(struct request *request)
{
    TRY(vm_set_paused(request->vm, true));
    return show_vm(request);
}

const struct endpoint endpoint_pause = {pause_vm};

static struct error *resume_vm(struct request *request)
{
    TRY(vm_set_paused(request->vm, false));
    return show_vm(request);
}

const struct endpoint endpoint_resume = {resume_vm};

static struct error *show_console(struct request *request)
{
    AUTO_FREE char *text = NULL;
    size_t length;
    TRY(hypervisor_console(request->vm->hypervisor, &text, &length));
    return respond_bytes(request, "text/plain; charset=utf-8",
                         (struct span){(const uint8_t *)text, length});
}

const struct endpoint endpoint_console = {show_console};
