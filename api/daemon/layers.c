#include "api/daemon/layers.h"

#include <errno.h>
#include <fcntl.h>
#include <nettle/base16.h>
#include <stdio.h>
#include <string.h>

#include "api/daemon/copy.h"
#include "base/log.h"

#define IS_UNNEEDED                                                                                \
    "NOT EXISTS (SELECT 1 FROM layers AS child WHERE child.parent = layers.id) AND "               \
    "NOT EXISTS (SELECT 1 FROM snapshots WHERE layer = layers.id) AND "                            \
    "NOT EXISTS (SELECT 1 FROM vms WHERE head = layers.id)"

struct layer_name layer_name_of(struct layer_id id)
{
    struct layer_name name = {0};
    if (memcmp(&id, &(struct layer_id){0}, sizeof id) != 0)
        base16_encode_update(name.text, sizeof id.bytes, id.bytes);
    return name;
}

struct layer_name layer_name_from_text(const char *text)
{
    struct layer_name name;
    snprintf(name.text, sizeof name.text, "%s", text ? text : "");
    return name;
}

static struct layer_id layer_id_of(const char *text)
{
    struct layer_name name = layer_name_from_text(text);
    struct layer_id id = {0};
    struct base16_decode_ctx decoder;
    size_t size = sizeof id.bytes;
    base16_decode_init(&decoder);
    base16_decode_update(&decoder, &size, id.bytes, strlen(name.text), name.text);
    return id;
}

struct layer_file layer_file_of(const char *name, enum layer_content content)
{
    struct layer_file file;
    snprintf(file.text, sizeof file.text, "%s.%s", layer_name_from_text(name).text,
             content == LAYER_MEMORY ? "memory" : "disk");
    return file;
}

struct error *layers_chain(struct store *store, const char *head, json_t **chain)
{
    return store_rows(store, chain,
                      "WITH RECURSIVE chain AS ("
                      "  SELECT *, 1 AS height FROM layers WHERE id = ?1 UNION ALL"
                      "  SELECT layers.*, height + 1 FROM layers JOIN chain"
                      "  ON layers.id = chain.parent WHERE height <= ?2) "
                      "SELECT * FROM chain ORDER BY height DESC",
                      "si", head, (int64_t)LAYER_CHAIN_MAX);
}

static struct error *open_file(struct store *store, const char *file, int flags, int *fd)
{
    *fd = openat(store->layers_fd, file, flags | O_CLOEXEC, 0600);
    if (*fd < 0 && errno == ENOENT)
        return error_input("snapshot_damaged", "the file layers/%s is missing", file);
    return *fd < 0 ? error_host(errno, "open layers/%s", file) : NULL;
}

/*
 * The VM process wrote the file and could have kept a way to write it. A read lease is granted only
 * if nobody has one. Without that proof, a copy takes the file's place.
 */
static struct error *shut_out_writers(struct store *store, const char *file)
{
    AUTO_CLOSE int fd = -1;
    TRY(open_file(store, file, O_RDONLY, &fd));
    if (fcntl(fd, F_SETLEASE, F_RDLCK) == 0 && fcntl(fd, F_SETLEASE, F_UNLCK) == 0)
        return NULL;

    char copy_name[sizeof(struct layer_file) + sizeof "copy."];
    snprintf(copy_name, sizeof copy_name, "copy.%s", file);
    AUTO_CLOSE int copy = -1;
    TRY(open_file(store, copy_name, O_RDWR | O_CREAT | O_TRUNC, &copy));
    struct error *error = copy_sparse(fd, copy);
    if (!error && renameat(store->layers_fd, copy_name, store->layers_fd, file) < 0)
        error = error_host(errno, "replace layers/%s", file);
    if (error)
        unlinkat(store->layers_fd, copy_name, 0);
    return error;
}

static struct error *seal_file(struct store *store, const json_t *layer, enum layer_content content,
                               json_int_t size_mib, uint64_t *bytes)
{
    struct layer_file file = layer_file_of(json_text_at(layer, "id"), content);
    struct layer_info expected = {
        .content = content,
        .size = (uint64_t)size_mib * MIB,
        .id = layer_id_of(json_text_at(layer, "id")),
        .parent = layer_id_of(json_text_at(layer, "parent")),
    };
    AUTO_CLOSE int fd = -1;
    uint64_t stored;
    TRY(shut_out_writers(store, file.text));
    TRY(open_file(store, file.text, O_RDWR, &fd));
    TRY(error_wrap(layer_seal(fd, &expected, &stored), "seal layers/%s", file.text));
    *bytes += stored;
    return NULL;
}

static struct error *sync_layer(struct store *store, const char *id)
{
    TRY(store_sync_file(store->layers_fd, layer_file_of(id, LAYER_MEMORY).text));
    TRY(store_sync_file(store->layers_fd, layer_file_of(id, LAYER_DISK).text));
    TRY(store_sync_file(store->layers_fd, "."));
    return store_run(store, "UPDATE layers SET synced = 1 WHERE id = ?1", "s", id);
}

struct error *layers_seal(struct store *store, const char *head, const struct spec *spec,
                          bool durable, uint64_t *bytes)
{
    AUTO_JSON json_t *chain = NULL;
    TRY(layers_chain(store, head, &chain));
    *bytes = 0;
    size_t index;
    json_t *layer;
    json_array_foreach(chain, index, layer) {
        const char *id = json_text_at(layer, "id");
        if (!json_integer_at(layer, "sealed", 0)) {
            TRY(seal_file(store, layer, LAYER_MEMORY, spec->memory_mib, bytes));
            TRY(seal_file(store, layer, LAYER_DISK, spec->disk_mib, bytes));
            TRY(store_run(store, "UPDATE layers SET sealed = 1 WHERE id = ?1", "s", id));
        }
        if (durable && !json_integer_at(layer, "synced", 0))
            TRY(sync_layer(store, id));
    }
    return NULL;
}

struct error *layers_open(struct store *store, const char *head, struct open_chain *chain)
{
    AUTO_JSON json_t *rows = NULL;
    TRY(layers_chain(store, head, &rows));
    size_t depth = json_array_size(rows);
    if (!depth)
        return error_input("snapshot_damaged", "the layer %s is missing", head);
    chain->memory = malloc(2 * depth * sizeof(int));
    if (!chain->memory)
        return error_no_memory();
    chain->disk = chain->memory + depth;
    for (size_t i = 0; i < depth; i++) {
        const char *id = json_text_at(json_array_get(rows, i), "id");
        chain->memory[i] = chain->disk[i] = -1;
        chain->depth++;
        TRY(open_file(store, layer_file_of(id, LAYER_MEMORY).text, O_RDONLY, &chain->memory[i]));
        TRY(open_file(store, layer_file_of(id, LAYER_DISK).text, O_RDONLY, &chain->disk[i]));
    }
    return NULL;
}

void open_chain_close(struct open_chain *chain)
{
    for (size_t i = 0; i < chain->depth; i++) {
        fd_close(&chain->memory[i]);
        fd_close(&chain->disk[i]);
    }
    free(chain->memory);
    *chain = (struct open_chain){0};
}

void layers_release(struct store *store, const char *head)
{
    for (struct layer_name name = layer_name_from_text(head); name.text[0];) {
        AUTO_JSON json_t *removed = NULL;
        log_error(store_row(store, &removed,
                            "DELETE FROM layers WHERE id = ?1 AND " IS_UNNEEDED " RETURNING parent",
                            "s", name.text));
        if (!removed)
            return;
        store_remove(store, "layers", layer_file_of(name.text, LAYER_MEMORY).text);
        store_remove(store, "layers", layer_file_of(name.text, LAYER_DISK).text);
        name = layer_name_from_text(json_text_at(removed, "parent"));
    }
}

struct error *layers_sweep(struct store *store)
{
    AUTO_JSON json_t *leaves = NULL;
    TRY(store_rows(store, &leaves, "SELECT id FROM layers WHERE " IS_UNNEEDED, ""));
    size_t index;
    json_t *leaf;
    json_array_foreach(leaves, index, leaf)
        layers_release(store, json_text_at(leaf, "id"));
    return store_sweep(store, "layers", "SELECT 1 FROM layers WHERE id = ?1");
}
