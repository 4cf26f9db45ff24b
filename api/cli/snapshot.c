#include <stdio.h>

#include "api/cli/table.h"
#include "api/cli/verbs.h"

static const struct flag snapshot_flags[] = {
    {"name", 0, FLAG_TEXT, "NAME", "the snapshot's name", "name"},
    {"label", 'l', FLAG_LABELS, "KEY=VALUE", "set a label; repeatable", "labels"},
    {"live", 0, FLAG_SWITCH, NULL, "copy in more rounds, for a shorter pause of a busy guest",
     "live"},
    {"ttl", 0, FLAG_SECONDS, "TIME", "delete it after this long", "ttl_s"},
    {0},
};

static struct error *create(struct invocation *invocation)
{
    AUTO_JSON json_t *request = json_object(), *snapshot = NULL;
    TRY(flags_to_fields(invocation, snapshot_flags, request));
    if (invocation->operand_count > 1)
        TRY(json_put(request, "name", json_from_text(invocation->operands[1])));
    TRY(client_call(invocation->client, "POST", request, &snapshot, "/v1/vms/%s/snapshots",
                    invocation->operands[0]));
    if (json_true_at(invocation->flags, "json"))
        print_json(snapshot);
    else
        puts(json_text_at(snapshot, "id"));
    return NULL;
}

static const struct verb verb_create_snapshot = {
    .name = "create",
    .operands = "VM [NAME]",
    .summary = "Save a VM's memory, disk and devices, and print the snapshot's id",
    .examples = "cloche snapshot create task clean",
    .flags = {snapshot_flags, json_flags, client_flags},
    .min_operands = 1,
    .max_operands = 2,
    .run = create,
};

static const struct column columns[] = {
    {"ID", "id"},
    {"NAME", "name"},
    {"PARENT", "parent"},
    {"IMAGE", "image"},
    {"SIZE", "bytes", COLUMN_BYTES},
    {"CREATED", "created_at", COLUMN_AGE},
    {"LABELS", "labels"},
    {0},
};

static struct error *list(struct invocation *invocation)
{
    AUTO_JSON json_t *snapshots = NULL;
    TRY(client_list(invocation->client, "snapshots", json_object_get(invocation->flags, "label"),
                    &snapshots));
    print_list(invocation->flags, columns, snapshots);
    return NULL;
}

static const struct verb verb_list = {
    .name = "ls",
    .alias = "list",
    .summary = "List snapshots",
    .examples = "cloche snapshot ls -l team=evals",
    .flags = {list_flags, json_flags, client_flags},
    .run = list,
};

static struct error *delete_one(struct client *client, const char *snapshot)
{
    return client_call(client, "DELETE", NULL, NULL, "/v1/snapshots/%s", snapshot);
}

static struct error *delete_all(struct invocation *invocation)
{
    return for_each_operand(invocation, delete_one);
}

static const struct verb verb_delete = {
    .name = "rm",
    .alias = "delete",
    .operands = "SNAPSHOT...",
    .summary = "Delete snapshots; what was made from them is not harmed",
    .examples = "cloche snapshot rm clean",
    .flags = {client_flags},
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .run = delete_all,
};

static struct error *verify_one(struct client *client, const char *snapshot)
{
    return client_call(client, "POST", NULL, NULL, "/v1/snapshots/%s/verify", snapshot);
}

static struct error *verify_all(struct invocation *invocation)
{
    return for_each_operand(invocation, verify_one);
}

static const struct verb verb_verify = {
    .name = "verify",
    .operands = "SNAPSHOT...",
    .summary = "Read every byte of snapshots and their images, and print those that are whole",
    .examples = "cloche snapshot verify clean\n"
                "cloche snapshot verify $(cloche snapshot ls -q)",
    .flags = {client_flags},
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .run = verify_all,
};

static struct error *publish_one(struct client *client, const char *snapshot)
{
    return client_call(client, "POST", NULL, NULL, "/v1/snapshots/%s/publish", snapshot);
}

static struct error *publish_all(struct invocation *invocation)
{
    return for_each_operand(invocation, publish_one);
}

static const struct verb verb_publish = {
    .name = "publish",
    .operands = "SNAPSHOT...",
    .summary = "Put snapshots in the object store, so that every host has them",
    .examples = "cloche snapshot publish clean",
    .flags = {client_flags},
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .run = publish_all,
};

const struct verb verb_snapshot = {
    .name = "snapshot",
    .summary = "Take, list, verify, export, publish and delete snapshots",
    .examples = "cloche snapshot create task clean\n"
                "cloche create --snapshot clean --name copy",
    .verbs = (const struct verb *const[]){&verb_create_snapshot, &verb_list, &verb_snapshot_tree,
                                          &verb_delete, &verb_verify, &verb_snapshot_export,
                                          &verb_snapshot_import, &verb_publish, NULL},
};
