#include "api/common/ssh_key.h"

#include <stdio.h>

#include "api/cli/table.h"
#include "api/cli/text_file.h"
#include "api/cli/verbs.h"

static struct error *add(struct invocation *invocation)
{
    const char *path = invocation->operands[1] ?: "-";
    AUTO_FREE char *line = NULL;
    struct ssh_key key;
    AUTO_JSON json_t *request = json_object(), *added = NULL;
    TRY(error_wrap(text_file_read(path, LIMIT_SSH_KEY_BYTES, &line), "the key \"%s\"", path));
    /* Here too, so that a private key never leaves this machine. */
    TRY(ssh_key_parse(line, &key));
    TRY(json_put(request, "public_key", json_sprintf("%s %s", key.text, key.comment)));
    TRY(client_call(invocation->client, "PUT", request, &added, "/v1/ssh-keys/%s",
                    invocation->operands[0]));
    if (json_true_at(invocation->flags, "json"))
        print_json(added);
    else
        puts(key.fingerprint);
    return NULL;
}

static const struct verb verb_add = {
    .name = "add",
    .operands = "NAME [FILE]",
    .summary = "Store or replace a public key, from a file or from standard input",
    .examples = "cloche ssh-key add laptop ~/.ssh/id_ed25519.pub",
    .flags = {json_flags, client_flags},
    .min_operands = 1,
    .max_operands = 2,
    .run = add,
};

static const struct flag quiet_flags[] = {
    {"quiet", 'q', FLAG_SWITCH, NULL, "print only names"},
    {0},
};

static const struct column columns[] = {
    {"NAME", "name"},
    {"FINGERPRINT", "fingerprint"},
    {"COMMENT", "comment"},
    {"CREATED", "created_at", COLUMN_AGE},
    {0},
};

static struct error *list(struct invocation *invocation)
{
    AUTO_JSON json_t *keys = NULL;
    TRY(client_list(invocation->client, "ssh-keys", NULL, &keys));
    print_list(invocation->flags, columns, keys);
    return NULL;
}

static const struct verb verb_list = {
    .name = "ls",
    .alias = "list",
    .summary = "List your keys",
    .examples = "cloche ssh-key ls",
    .flags = {quiet_flags, json_flags, client_flags},
    .run = list,
};

static struct error *delete_one(struct client *client, const char *name)
{
    return client_call(client, "DELETE", NULL, NULL, "/v1/ssh-keys/%s", name);
}

static struct error *delete_all(struct invocation *invocation)
{
    return for_each_operand(invocation, delete_one);
}

static const struct verb verb_delete = {
    .name = "rm",
    .alias = "delete",
    .operands = "NAME...",
    .summary = "Delete keys, and end the logins that were made with them",
    .examples = "cloche ssh-key rm laptop",
    .flags = {client_flags},
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .run = delete_all,
};

const struct verb verb_ssh_key = {
    .name = "ssh-key",
    .summary = "Keep the public keys with which you log in to your VMs",
    .examples = "cloche ssh-key add laptop ~/.ssh/id_ed25519.pub",
    .verbs = (const struct verb *const[]){&verb_add, &verb_list, &verb_delete, NULL},
};
