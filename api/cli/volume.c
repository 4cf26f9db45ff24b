#include <stdio.h>

#include "api/cli/pipe_thread.h"
#include "api/cli/table.h"
#include "api/cli/verbs.h"
#include "base/text.h"

#define DEFAULT_SIZE_MIB 1024

static struct error *add_mount(json_t *volumes, const char *text)
{
    const char *path = strchr(text, ':');
    if (path && strchr("/.~", *text))
        return error_input("usage",
                           "--volume takes the name of a volume, since a VM cannot mount a "
                           "directory of this machine; `cloche run --workdir %.*s` works on a "
                           "copy of it, and `cloche cp` copies it into a VM",
                           (int)(path - text), text);
    if (!path || path == text || path[1] != '/')
        return error_input("usage", "--volume needs NAME:/PATH or NAME:/PATH:ro, not \"%s\"", text);
    const char *mode = strrchr(++path, ':');
    if (mode && !text_equal(mode, ":ro") && !text_equal(mode, ":rw"))
        return error_input("usage", "--volume takes \"ro\" or \"rw\" after the path, not \"%s\"",
                           mode + 1);
    json_t *mount = json_pack("{s:s%, s:s%, s:b}", "name", text, (size_t)(path - text - 1), "path",
                              path, mode ? (size_t)(mode - path) : strlen(path), "read_only",
                              mode && text_equal(mode, ":ro"));
    return json_array_append_new(volumes, mount) < 0 ? error_input("usage", "--volume is not UTF-8")
                                                     : NULL;
}

struct error *volumes_from_flags(const struct invocation *invocation, json_t *request)
{
    const json_t *texts = json_object_get(invocation->flags, "volume");
    AUTO_JSON json_t *volumes = json_array();
    for (size_t i = 0; i < json_array_size(texts); i++)
        TRY(add_mount(volumes, json_string_value(json_array_get(texts, i))));
    return texts ? json_put(request, "volumes", TAKE(volumes)) : NULL;
}

static const struct flag size_flags[] = {
    {"size", 0, FLAG_MIB, "SIZE",
     "such as 512m or 20g (default: 1g); it takes space only as it fills"},
    {0},
};

static struct error *create(struct invocation *invocation)
{
    AUTO_JSON json_t *volume = NULL;
    AUTO_JSON json_t *request =
        json_pack("{s:I}", "size_mib",
                  (json_int_t)json_integer_at(invocation->flags, "size", DEFAULT_SIZE_MIB));
    TRY(client_call(invocation->client, "PUT", request, &volume, "/v1/volumes/%s",
                    invocation->operands[0]));
    if (json_true_at(invocation->flags, "json"))
        print_json(volume);
    else
        puts(json_text_at(volume, "name"));
    return NULL;
}

static const struct verb verb_create_volume = {
    .name = "create",
    .operands = "NAME",
    .summary = "Make an empty volume, or grow the one of that name",
    .examples = "cloche volume create data --size 20g",
    .flags = {size_flags, json_flags, client_flags},
    .min_operands = 1,
    .max_operands = 1,
    .run = create,
};

static const struct column columns[] = {
    {"ID", "id"},
    {"NAME", "name"},
    {"SIZE", "size_mib", COLUMN_MIB},
    {"STORED", "bytes", COLUMN_BYTES},
    {"WRITER", "writer"},
    {"READERS", "readers"},
    {"CREATED", "created_at", COLUMN_AGE},
    {0},
};

static struct error *list(struct invocation *invocation)
{
    AUTO_JSON json_t *volumes = NULL;
    TRY(client_list(invocation->client, "volumes", NULL, &volumes));
    print_list(invocation->flags, columns, volumes);
    return NULL;
}

static const struct verb verb_list = {
    .name = "ls",
    .alias = "list",
    .summary = "List volumes",
    .examples = "cloche volume ls",
    .flags = {only_ids_flags, json_flags, client_flags},
    .run = list,
};

static struct error *delete_one(struct client *client, const char *name)
{
    return client_call(client, "DELETE", NULL, NULL, "/v1/volumes/%s", name);
}

static struct error *delete_all(struct invocation *invocation)
{
    return for_each_operand(invocation, delete_one);
}

static const struct verb verb_delete = {
    .name = "rm",
    .alias = "delete",
    .operands = "VOLUME...",
    .summary = "Delete volumes that no VM or snapshot has",
    .examples = "cloche volume rm data",
    .flags = {client_flags},
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .run = delete_all,
};

static struct error *transfer_file(struct invocation *invocation, struct transfer transfer)
{
    AUTO_JSON json_t *query = transfer.query = json_pack("{s:s}", "path", invocation->operands[1]);
    if (!query)
        return error_input("usage", "the path is not UTF-8");
    return client_transfer(invocation->client, &transfer, "/v1/volumes/%s/files",
                           invocation->operands[0]);
}

static struct error *read_file(struct invocation *invocation)
{
    return transfer_file(invocation, (struct transfer){"GET", .download = client_write_to_fd,
                                                       .download_context = &(int){STDOUT_FILENO}});
}

static const struct verb verb_read = {
    .name = "read",
    .operands = "VOLUME PATH",
    .summary = "Print a file of a volume",
    .examples = "cloche volume read data /results.csv > results.csv",
    .flags = {client_flags},
    .min_operands = 2,
    .max_operands = 2,
    .run = read_file,
};

static struct error *write_file(struct invocation *invocation)
{
    return transfer_file(invocation, (struct transfer){"PUT", .upload = upload_from_fd,
                                                       .upload_context = &(int){STDIN_FILENO}});
}

static const struct verb verb_write = {
    .name = "write",
    .operands = "VOLUME PATH",
    .summary = "Store standard input as a file of a volume",
    .examples = "cloche volume write data /inputs/table.csv < table.csv",
    .flags = {client_flags},
    .min_operands = 2,
    .max_operands = 2,
    .run = write_file,
};

static const struct flag token_flags[] = {
    {"ttl", 0, FLAG_SECONDS, "TIME", "it ends after this long", "ttl_s"},
    {0},
};

static struct error *narrow(struct invocation *invocation)
{
    AUTO_JSON json_t *request = json_object(), *answer = NULL;
    TRY(flags_to_fields(invocation, token_flags, request));
    TRY(client_call(invocation->client, "POST", request, &answer, "/v1/volumes/%s/tokens",
                    invocation->operands[0]));
    puts(json_text_at(answer, "token"));
    return NULL;
}

static const struct verb verb_narrow = {
    .name = "token",
    .operands = "VOLUME",
    .summary = "Print a token for the files of this volume alone",
    .examples = "cloche volume token data --ttl 1h",
    .flags = {token_flags, client_flags},
    .min_operands = 1,
    .max_operands = 1,
    .run = narrow,
};

const struct verb verb_volume = {
    .name = "volume",
    .summary = "Keep disks that outlive VMs",
    .examples = "cloche volume create data --size 20g\n"
                "cloche run -v data:/data -- touch /data/file",
    .verbs = (const struct verb *const[]){&verb_create_volume, &verb_list, &verb_delete, &verb_read,
                                          &verb_write, &verb_narrow, NULL},
};
