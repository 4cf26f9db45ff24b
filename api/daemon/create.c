/* The steps of POST /v1/vms: record the VM, admit it, launch it, show it. */
#include <sys/eventfd.h>

#include "api/daemon/admission.h"
#include "api/daemon/images.h"
#include "api/daemon/launch.h"
#include "api/daemon/network.h"
#include "api/daemon/snapshots.h"
#include "base/io.h"
#include "base/thread.h"

static const char *image_name(const json_t *request)
{
    const char *name = json_text_at(request, "image");
    return name ? name : IMAGE_DEFAULT;
}

static struct error *start_from_image(struct store *store, const json_t *request, json_t *row)
{
    AUTO_JSON json_t *image = NULL;
    AUTO_CLOSE int fd = -1;
    uint64_t bytes;
    json_t *spec = NULL;
    TRY(images_find(store, image_name(request), &image));
    TRY(images_open(store, json_text_at(image, "digest"), &fd));
    TRY(file_size(fd, &bytes));
    TRY(spec_from_image(request, image, bytes, &spec));
    return json_put(row, "spec", spec);
}

static struct error *start_from_snapshot(struct store *store, const json_t *request, json_t *row)
{
    AUTO_JSON json_t *snapshot = NULL;
    json_t *spec = NULL;
    TRY(snapshots_find(store, json_text_at(request, "snapshot"), &snapshot));
    TRY(json_put(row, "snapshot", json_incref(json_object_get(snapshot, "id"))));
    TRY(json_put(row, "head", json_incref(json_object_get(snapshot, "layer"))));
    TRY(spec_from_snapshot(request, json_object_get(snapshot, "spec"), &spec));
    return json_put(row, "spec", spec);
}

static struct error *compose_row(struct store *store, const json_t *request, json_t **row)
{
    struct id id;
    TRY(id_new(ID_PREFIX_VM, &id));
    json_t *labels = json_object_get(request, "labels");
    *row =
        json_pack("{s:s, s:s*, s:I, s:o, s:{s:O*, s:O*}}", "id", id.text, "name",
                  json_text_at(request, "name"), "created_ms", (json_int_t)unix_now_ms(), "labels",
                  labels ? json_incref(labels) : json_object(), "attachments", "network",
                  json_object_get(request, "network"), "vsock", json_object_get(request, "vsock"));
    if (!*row)
        return error_no_memory();
    return json_object_get(request, "snapshot") ? start_from_snapshot(store, request, *row)
                                                : start_from_image(store, request, *row);
}

static struct error *insert_row(struct store *store, const struct vm *vm)
{
    struct error *error = store_run(
        store,
        "INSERT INTO vms (id, name, snapshot, head, image_digest, spec, labels, attachments,"
        "  created_ms, expires_ms) VALUES (?1, ?2, nullif(?3, ''), nullif(?4, ''), ?5, ?6, ?7, ?8, "
        "?9, 0)",
        "sssssjjji", vm->id.text, vm->name, vm->snapshot.text, vm->head.text, vm->spec.image_digest,
        vm->spec.record, vm->labels, vm->attachments, vm->created_ms);
    return error_wrap(error, "create the VM \"%s\"", vm_title(vm));
}

/* One step under both locks, after which the VM's row keeps its name, image and layers. */
static struct error *enrol(struct fleet *fleet, const json_t *request, struct vm **vm)
{
    AUTO_JSON json_t *row = NULL;
    HOLD(&fleet->lock);
    HOLD(&fleet->store->lock);
    if (fleet->closing)
        return error_input("shutting_down", "the daemon is shutting down");
    TRY(compose_row(fleet->store, request, &row));
    TRY(vm_new(fleet, row, vm));
    TRY(admission_check(fleet, &(*vm)->spec, (*vm)->head.text[0]));
    TRY(insert_row(fleet->store, *vm));
    fleet_insert(fleet, *vm);
    return NULL;
}

static struct error *start(struct vm *vm, const json_t *request)
{
    HOLD(&vm->turn);
    TRY(launch(vm, request));
    int64_t ttl_s = json_integer_at(request, "ttl_s", 0);
    int64_t expires_ms = ttl_s ? unix_now_ms() + ttl_s * 1000 : 0;
    TRY(store_run(vm->fleet->store, "UPDATE vms SET ready = 1, expires_ms = ?2 WHERE id = ?1", "si",
                  vm->id.text, expires_ms));
    HOLD(&vm->lock);
    if (vm->state == VM_STARTING)
        vm->state = VM_RUNNING;
    vm->visible = true;
    vm->expires_ms = expires_ms;
    if (expires_ms)
        eventfd_write(vm->wake_fd, 1);
    return NULL;
}

struct error *fleet_create(struct fleet *fleet, const json_t *request, struct vm **vm)
{
    TRY(network_check(json_object_get(request, "network")));
    if (!json_object_get(request, "snapshot"))
        TRY(images_prepare(fleet->store, fleet->settings.assets, image_name(request)));
    AUTO(vm_release) struct vm *new = NULL;
    TRY(enrol(fleet, request, &new));
    struct error *error = start(new, request);
    if (error)
        fleet_destroy(new);
    else
        *vm = TAKE(new);
    return error;
}
