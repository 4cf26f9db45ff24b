#include "api/daemon/snapshots.h"

#include <errno.h>
#include <fcntl.h>

#include "api/daemon/fleet.h"
#include "api/daemon/images.h"
#include "base/io.h"
#include "base/log.h"
#include "base/thread.h"

static struct error *look_up(struct store *store, const char *key, json_t **snapshot)
{
    return store_row(store, snapshot,
                     "SELECT * FROM snapshots WHERE id = ?1 OR (owner = '' AND name = ?1)", "s",
                     key);
}

struct error *snapshots_find(struct store *store, const char *key, json_t **snapshot)
{
    TRY(look_up(store, key, snapshot));
    return *snapshot ? NULL : error_input("snapshot_not_found", "no snapshot \"%.100s\"", key);
}

struct error *snapshots_next(struct store *store, const char *after, json_t **snapshot)
{
    return store_row(store, snapshot, "SELECT * FROM snapshots WHERE id > ?1 ORDER BY id LIMIT 1",
                     "s", after);
}

struct error *snapshots_describe(const json_t *snapshot, json_t **description)
{
    static const char *const shown[] = {"id",    "name",     "parent", "vm",
                                        "bytes", "pause_us", "labels"};
    AUTO_JSON json_t *new = json_object();
    for (size_t i = 0; i < ARRAY_SIZE(shown); i++) {
        json_t *value = json_object_get(snapshot, shown[i]);
        TRY(json_put(new, shown[i], value ? json_incref(value) : json_null()));
    }
    TRY(json_put(new, "durable", json_boolean(json_integer_at(snapshot, "durable", 0))));
    TRY(json_put(new, "created_at", json_from_time(json_integer_at(snapshot, "created_ms", 0))));
    TRY(spec_describe(json_object_get(snapshot, "spec"), new));
    *description = TAKE(new);
    return NULL;
}

struct error *snapshots_delete(struct store *store, const char *key)
{
    AUTO_JSON json_t *snapshot = NULL;
    TRY(snapshots_find(store, key, &snapshot));
    TRY(store_run(store, "DELETE FROM snapshots WHERE id = ?1", "s", json_text_at(snapshot, "id")));
    layers_release(store, json_text_at(snapshot, "layer"));
    images_release(store, json_text_at(snapshot, "image_digest"));
    return NULL;
}

static struct error *check_possible(struct vm *vm, const char *name)
{
    struct store *store = vm->fleet->store;
    size_t index;
    json_t *drive;
    json_array_foreach(vm->spec.drives, index, drive)
        if (!json_true_at(drive, "read_only"))
            return error_input("writable_drive",
                               "the VM can write the drive \"%s\", which no snapshot would hold",
                               json_text_at(drive, "path"));

    AUTO_JSON json_t *namesake = NULL, *chain = NULL;
    if (name)
        TRY(look_up(store, name, &namesake));
    if (namesake)
        return error_input("name_taken", "a snapshot is already called \"%s\"", name);
    TRY(layers_chain(store, vm->head.text, &chain));
    if (json_array_size(chain) >= LAYER_CHAIN_MAX)
        return error_input("chain_too_long",
                           "the VM descends from %d snapshots, which is the limit",
                           LAYER_CHAIN_MAX);
    return NULL;
}

/* Every descriptor that can write the new layer is closed on return. */
static struct error *write_layer(struct vm *vm, struct layer_id id, uint64_t *pause_us)
{
    struct layer_name name = layer_name_of(id);
    AUTO_CLOSE int next_top = -1;
    AUTO_CLOSE int disk =
        openat(vm->directory_fd, vm_top_file(vm->head.text).text, O_RDONLY | O_CLOEXEC);
    if (disk < 0)
        return error_host(errno, "open the VM's disk");
    AUTO_CLOSE int memory =
        openat(vm->fleet->store->layers_fd, layer_file_of(name.text, LAYER_MEMORY).text,
               O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (memory < 0)
        return error_host(errno, "create a file for the VM's memory");
    TRY(vm_create_top(vm, name.text, &next_top));
    return hypervisor_save(vm->hypervisor, &(struct hypervisor_save){id, memory, disk, next_top},
                           pause_us);
}

/* From the moment of the save the VM stands on the new layer, whatever fails afterwards. */
static struct error *save(struct vm *vm, uint64_t *pause_us)
{
    struct layer_id id;
    TRY(random_bytes(&id, sizeof id));
    struct layer_name name = layer_name_of(id);
    struct error *error = write_layer(vm, id, pause_us);
    if (error) {
        store_remove(vm->fleet->store, "layers", layer_file_of(name.text, LAYER_MEMORY).text);
        unlinkat(vm->directory_fd, vm_top_file(name.text).text, 0);
        return error;
    }
    vm->saved = name;
    return vm_advance_head(vm);
}

static struct error *record(struct vm *vm, const json_t *request, const struct id *id,
                            uint64_t bytes, uint64_t pause_us, bool durable)
{
    struct store *store = vm->fleet->store;
    AUTO_JSON json_t *no_labels = json_object();
    const json_t *labels = json_object_get(request, "labels");
    TRY(store_run(store,
                  "INSERT INTO snapshots (id, name, parent, vm, layer, image_digest, spec, labels,"
                  "  bytes, pause_us, durable, created_ms) "
                  "VALUES (?1, ?2, nullif(?3, ''), ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12)",
                  "ssssssjjiiii", id->text, json_text_at(request, "name"), vm->snapshot.text,
                  vm->id.text, vm->head.text, vm->spec.image_digest, vm->spec.record,
                  labels ? labels : no_labels, (int64_t)bytes, (int64_t)pause_us, (int64_t)durable,
                  unix_now_ms()));
    struct error *error =
        store_run(store, "UPDATE vms SET snapshot = ?2 WHERE id = ?1", "ss", vm->id.text, id->text);
    if (!error && durable)
        error = store_sync(store);
    if (error)
        log_error(snapshots_delete(store, id->text));
    return error;
}

struct error *snapshots_take(struct vm *vm, const json_t *request, json_t **snapshot)
{
    struct store *store = vm->fleet->store;
    bool durable = !json_is_false(json_object_get(request, "durable"));
    uint64_t pause_us = 0, bytes;
    struct id id;
    HOLD(&vm->turn);
    TRY(vm_check_alive(vm));
    TRY(vm_advance_head(vm));
    TRY(check_possible(vm, json_text_at(request, "name")));
    TRY(save(vm, &pause_us));
    TRY(layers_seal(store, vm->head.text, &vm->spec, durable, &bytes));
    TRY(id_new(ID_PREFIX_SNAPSHOT, &id));
    TRY(record(vm, request, &id, bytes, pause_us, durable));
    pthread_mutex_lock(&vm->lock);
    vm->snapshot = id;
    pthread_mutex_unlock(&vm->lock);
    return snapshots_find(store, id.text, snapshot);
}
