#include "api/daemon/store/snapshots.h"

#include "api/daemon/store/damage.h"
#include "api/daemon/store/database.h"
#include "api/daemon/store/images.h"
#include "api/daemon/store/layers.h"
#include "api/daemon/store/transaction.h"
#include "api/daemon/store/usage.h"

#define IS_DAMAGED                                                                                 \
    "EXISTS (SELECT 1 " DAMAGE_BENEATH("snapshots.layer", "snapshots.image_digest") ")"
#define SELECT_SNAPSHOTS                                                                           \
    "SELECT *, (SELECT lost FROM layers WHERE layers.id = layer) AS lost,"                         \
    "  (SELECT etag NOT NULL FROM shared WHERE kind = 'snapshot' AND key = id) AS published,"      \
    "  (SELECT max(remote) FROM copies WHERE subject = layer) AS remote," IS_DAMAGED               \
    " AS damaged FROM snapshots "

/* For select_one: ?2 is the principal's owner, ?3 what it was given, ?4 whether it sees all. */
#define GIVEN "id IN (SELECT value FROM json_each(?3))"
#define SEEN "(?4 OR owner = ?2 OR " GIVEN ")"

static struct error *read_snapshot(struct store *store, const json_t *row,
                                   struct snapshot *snapshot)
{
    *snapshot = (struct snapshot){
        .id = id_from_text(json_text_at(row, "id")),
        .owner = id_from_text(json_text_at(row, "owner")),
        .name = name_from_text(json_text_at(row, "name")),
        .parent = id_from_text(json_text_at(row, "parent")),
        .vm = id_from_text(json_text_at(row, "vm")),
        .layer = layer_name_from_text(json_text_at(row, "layer")),
        .digest = digest_from_text(json_text_at(row, "digest")),
        .labels = json_incref(json_object_get(row, "labels")),
        .bytes = (uint64_t)json_integer_at(row, "bytes", 0),
        .pause_us = (uint64_t)json_integer_at(row, "pause_us", 0),
        .image_bytes = (uint64_t)json_integer_at(row, "image_bytes", 0),
        .created_ms = json_integer_at(row, "created_ms", 0),
        .expires_ms = json_integer_at(row, "expires_ms", 0),
        .durable = json_integer_at(row, "durable", 0),
        .lost = json_integer_at(row, "lost", 0),
        .damaged = json_integer_at(row, "damaged", 0),
        .published = json_integer_at(row, "published", 0),
        .cached = !json_integer_at(row, "remote", 0) ||
                  layers_has_memory(store, json_text_at(row, "layer")),
    };
    TRY(imposed_from_json(json_object_get(row, "imposed"), &snapshot->imposed));
    return spec_from_stored(json_object_get(row, "spec"), &snapshot->spec);
}

static struct error *select_one(struct store *store, const char *sql, const char *key,
                                const struct principal *principal, struct snapshot *snapshot)
{
    AUTO_JSON json_t *row = NULL;
    AUTO_JSON json_t *given =
        principal->snapshots ? json_incref(principal->snapshots) : json_array();
    TRY(database_row(store, &row, sql, "ssji", key, principal_owner(principal), given,
                     (int64_t)principal_sees_all(principal)));
    return row ? read_snapshot(store, row, snapshot) : NULL;
}

static struct error *not_found(const char *key)
{
    return error_input("snapshot_not_found", "no snapshot \"%.100s\"", key);
}

struct error *snapshots_find(struct store *store, const struct principal *principal,
                             const char *key, struct snapshot *snapshot)
{
    TRY(select_one(store,
                   SELECT_SNAPSHOTS "WHERE (id = ?1 AND " SEEN ") OR (owner = ?2 AND name = ?1)"
                                    "  OR (" GIVEN
                                    " AND name = ?1) ORDER BY owner = ?2 DESC LIMIT 1",
                   key, principal, snapshot));
    if (!snapshot->id.text[0] && strlen(key) == SHA256_DIGITS)
        TRY(snapshots_find_by_digest(store, principal, key, snapshot));
    return snapshot->id.text[0] ? NULL : not_found(key);
}

struct error *snapshots_find_by_digest(struct store *store, const struct principal *principal,
                                       const char *digest, struct snapshot *snapshot)
{
    return select_one(store,
                      SELECT_SNAPSHOTS "WHERE digest = ?1"
                                       "  AND (owner = ?2 OR (?4 AND owner = '') OR " GIVEN ")"
                                       "  ORDER BY damaged, lost, published DESC, id LIMIT 1",
                      digest, principal, snapshot);
}

struct error *snapshots_next_unpublished(struct store *store, const char *after,
                                         struct snapshot *snapshot)
{
    AUTO_JSON json_t *row = NULL;
    TRY(database_row(store, &row,
                     SELECT_SNAPSHOTS "WHERE id > ?1 AND published IS NOT 1"
                                      "  AND labels ->> '$.\"" LABEL_BUILD_CACHE "\"' IS NULL"
                                      "  ORDER BY id LIMIT 1",
                     "s", after));
    return row ? read_snapshot(store, row, snapshot) : NULL;
}

struct error *snapshots_next_with_digest(struct store *store, const struct principal *principal,
                                         const char *digest, const char *after,
                                         struct snapshot *snapshot)
{
    AUTO_JSON json_t *row = NULL;
    TRY(database_row(store, &row,
                     SELECT_SNAPSHOTS "WHERE digest = ?1 AND (?2 = '' OR owner = ?2) AND id > ?3"
                                      "  ORDER BY id LIMIT 1",
                     "sss", digest, principal_owner(principal), after));
    return row ? read_snapshot(store, row, snapshot) : NULL;
}

struct error *snapshots_find_by_image(struct store *store, const struct principal *principal,
                                      const char *digest, struct snapshot *snapshot)
{
    return select_one(store, SELECT_SNAPSHOTS "WHERE image_digest = ?1 AND " SEEN " LIMIT 1",
                      digest, principal, snapshot);
}

struct error *snapshots_next(struct store *store, const struct principal *principal,
                             const char *after, struct snapshot *snapshot)
{
    return select_one(store, SELECT_SNAPSHOTS "WHERE id > ?1 AND " SEEN " ORDER BY id LIMIT 1",
                      after, principal, snapshot);
}

struct error *snapshots_first_to_expire(struct store *store, struct snapshot *snapshot)
{
    AUTO_JSON json_t *row = NULL;
    TRY(database_row(store, &row,
                     SELECT_SNAPSHOTS "WHERE expires_ms IS NOT NULL ORDER BY expires_ms LIMIT 1",
                     ""));
    return row ? read_snapshot(store, row, snapshot) : NULL;
}

struct error *snapshots_find_latest_with_label(struct store *store, const char *owner,
                                               const char *label, int64_t skipped,
                                               struct snapshot *snapshot)
{
    AUTO_JSON json_t *row = NULL;
    TRY(database_row(store, &row,
                     SELECT_SNAPSHOTS
                     "WHERE owner = ?1 AND labels -> ('$.\"' || ?2 || '\"') IS NOT NULL"
                     "  ORDER BY created_ms DESC, id LIMIT 1 OFFSET ?3",
                     "ssi", owner, label, skipped));
    return row ? read_snapshot(store, row, snapshot) : NULL;
}

struct error *snapshots_check_name(struct store *store, const char *owner, const char *name)
{
    AUTO_JSON json_t *row = NULL;
    if (*name)
        TRY(database_row(store, &row, "SELECT 1 FROM snapshots WHERE owner = ?1 AND name = ?2",
                         "ss", owner, name));
    return row ? error_input("name_taken", "a snapshot is already called \"%s\"", name) : NULL;
}

struct error *snapshots_check_descent(struct store *store, const char *id, const char *base)
{
    AUTO_JSON json_t *row = NULL;
    TRY(database_row(
        store, &row,
        "WITH RECURSIVE ancestors (id) AS (SELECT parent FROM snapshots WHERE id = ?1 UNION"
        "  SELECT parent FROM snapshots JOIN ancestors USING (id)) "
        "SELECT 1 FROM ancestors WHERE id = ?2",
        "ss", id, base));
    return row ? NULL
               : error_input("different_tree", "the base %s is not an ancestor of %s", base, id);
}

static struct error *insert_taken(struct store *store, const struct snapshot *snapshot)
{
    AUTO_JSON json_t *imposed = imposed_to_json(&snapshot->imposed);
    return database_run(
        store,
        "INSERT INTO snapshots (id, owner, name, vm, parent, layer, image_digest, spec, labels,"
        "  imposed, bytes, pause_us, durable, created_ms, expires_ms) "
        "SELECT ?1, ?2, ?3, id, ancestor, head, image_digest, spec, ?5, ?6, ?7, ?8, ?9, ?10,"
        "  nullif(?11, 0) FROM vms WHERE id = ?4",
        "ssesjjiiiii", snapshot->id.text, snapshot->owner.text, snapshot->name.text,
        snapshot->vm.text, snapshot->labels, imposed, (int64_t)snapshot->bytes,
        (int64_t)snapshot->pause_us, (int64_t)snapshot->durable, snapshot->created_ms,
        snapshot->expires_ms);
}

static struct error *insert_imported(struct store *store, const struct snapshot *snapshot)
{
    return database_run(
        store,
        "INSERT INTO snapshots (id, owner, name, parent, layer, image_digest, spec, labels, digest,"
        "  bytes, image_bytes, created_ms, pause_us, durable, imposed) "
        "VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, 0, 1,"
        "  coalesce((SELECT imposed FROM snapshots WHERE id = ?4), '{}'))",
        "sseessjjsiii", snapshot->id.text, snapshot->owner.text, snapshot->name.text,
        snapshot->parent.text, snapshot->layer.text, snapshot->spec.image_digest,
        snapshot->spec.stored, snapshot->labels, snapshot->digest.text, (int64_t)snapshot->bytes,
        (int64_t)snapshot->image_bytes, snapshot->created_ms);
}

struct error *snapshots_insert(struct store *store, const struct snapshot *snapshot)
{
    TRY(snapshot->vm.text[0] ? insert_taken(store, snapshot) : insert_imported(store, snapshot));
    usage_note_snapshot(store, snapshot->owner.text, snapshot->bytes + snapshot->image_bytes, true);
    return NULL;
}

struct error *snapshots_set_digest(struct store *store, const char *id, const char *digest)
{
    return database_run(store, "UPDATE snapshots SET digest = ?2 WHERE id = ?1", "ss", id, digest);
}

/* Its children, and the VMs that would have made more of them, pass to its parent. */
static struct error *delete_row(struct store *store, const char *id, json_t **row)
{
    TRANSACTION(transaction, store);
    TRY(database_row(store, row,
                     "DELETE FROM snapshots WHERE id = ?1 RETURNING parent, layer, image_digest,"
                     "  owner, bytes,"
                     "  (SELECT unsynced_in FROM layers WHERE layers.id = layer) AS unsynced_in",
                     "s", id));
    if (!*row)
        return not_found(id);
    usage_note_snapshot(store, json_text_at(*row, "owner"),
                        (uint64_t)json_integer_at(*row, "bytes", 0), false);
    const char *parent = json_text_at(*row, "parent");
    TRY(database_run(store, "UPDATE snapshots SET parent = ?2 WHERE parent = ?1", "ss", id,
                     parent));
    TRY(database_run(store, "UPDATE vms SET ancestor = ?2 WHERE ancestor = ?1", "ss", id, parent));
    return transaction_commit(&transaction);
}

struct error *snapshots_delete(struct store *store, const char *id, bool *deleted)
{
    AUTO_JSON json_t *row = NULL;
    TRY(delete_row(store, id, &row));
    *deleted = true;
    /* A crash of the host must not bring back the row of a synced layer without its files. */
    if (!json_object_get(row, "unsynced_in"))
        TRY(store_sync(store));
    layers_release(store, json_text_at(row, "layer"));
    images_release(store, json_text_at(row, "image_digest"));
    return NULL;
}
