#include <stdio.h>

#include "api/cli/table.h"
#include "api/cli/verbs.h"
#include "api/common/names.h"

static const struct flag token_flags[] = {
    {"name", 0, FLAG_TEXT, "NAME", "by which lists and the audit log show it", "name"},
    {"scope", 0, FLAG_LIST, "SCOPE", "repeatable (default: vms, exec, files and snapshots)",
     "scopes"},
    {"ttl", 0, FLAG_SECONDS, "TIME", "it expires after this long (default: a day)", "ttl_s"},
    {"vm", 0, FLAG_TEXT, "VM", "it is for this VM, and no other", "vm"},
    {"snapshot", 0, FLAG_LIST, "SNAPSHOT", "it may start from this one; repeatable", "snapshots"},
    {"approves", 0, FLAG_LIST, "TOKEN", "it answers for this token's calls; repeatable",
     "approves"},
    {"quota", 0, FLAG_NUMBERS, "KEY=N", "such as vms=8 or memory_mib=4096; repeatable", "quota"},
    {"limit", 0, FLAG_NUMBERS, "KEY=N", "for each of its VMs; see `cloche update`", "limits"},
    {"end-vms", 0, FLAG_SWITCH, NULL, "destroy its VMs when it expires or is revoked", "end_vms"},
    {"e2b", 0, FLAG_SWITCH, NULL, "print it as an E2B key, and add images to the default scopes"},
    {0},
};

static const struct flag ceiling_flags[] = {
    {"image", 0, FLAG_LIST, "PATTERN", "its VMs may have only such images; repeatable", "images"},
    {"allow", 0, FLAG_LIST, "HOST[:PORT]", "they may be allowed this; repeatable", "hosts"},
    {"secret", 0, FLAG_LIST, "NAME", "they may be given this secret; repeatable", "secrets"},
    {0},
};

static struct error *create(struct invocation *invocation)
{
    AUTO_JSON json_t *request = json_object(), *ceilings = json_object(), *token = NULL;
    TRY(flags_to_fields(invocation, token_flags, request));
    TRY(flags_to_fields(invocation, ceiling_flags, ceilings));
    TRY(rules_from_flags(invocation, request));
    TRY(json_put(request, "ceilings", TAKE(ceilings)));
    if (invocation->operand_count)
        TRY(json_put(request, "name", json_from_text(invocation->operands[0])));
    bool for_e2b = json_true_at(invocation->flags, "e2b");
    if (for_e2b && !json_object_get(request, "scopes"))
        TRY(json_put(request, "scopes",
                     json_pack("[sssss]", "vms", "exec", "files", "snapshots", "images")));
    TRY(client_call(invocation->client, "POST", request, &token, "/v1/tokens"));
    if (for_e2b)
        TRY(json_put(token, "token",
                     json_sprintf(TOKEN_PREFIX_E2B "%s",
                                  token_digits_of(json_text_at(token, "token") ?: "") ?: "")));
    if (json_true_at(invocation->flags, "json"))
        print_json(token);
    else
        puts(json_text_at(token, "token"));
    return NULL;
}

static const struct verb verb_create_token = {
    .name = "create",
    .operands = "[NAME]",
    .summary = "Make a token and print it, this one time",
    .details =
        "The scopes are vms, exec, files, snapshots, images, approve, audit, metrics, ssh, move\n"
        "and all_vms. A quota can be on vms, vcpus, memory_mib, disk_mib, snapshot_bytes,\n"
        "image_bytes, requests_per_s and connections. Their defaults follow the host's size.",
    .examples = "cloche token create acme --quota vms=8 --allow '*.example.com'\n"
                "cloche token create --vm task --scope exec --ttl 10m --rule 'ask exec git push*'",
    .flags = {token_flags, ceiling_flags, rule_flags, json_flags, client_flags},
    .max_operands = 1,
    .run = create,
};

static const struct flag narrow_flags[] = {
    {"scope", 0, FLAG_LIST, "SCOPE", "exec or files; repeatable (default: both)", "scopes"},
    {"ttl", 0, FLAG_SECONDS, "TIME", "it expires after this long (default: with yours)", "ttl_s"},
    {0},
};

static struct error *narrow(struct invocation *invocation)
{
    AUTO_JSON json_t *request = json_object(), *token = NULL;
    TRY(flags_to_fields(invocation, narrow_flags, request));
    TRY(client_call(invocation->client, "POST", request, &token, "/v1/vms/%s/tokens",
                    invocation->operands[0]));
    puts(json_text_at(token, "token") ?: "");
    return NULL;
}

static const struct verb verb_narrow = {
    .name = "narrow",
    .operands = "VM",
    .summary = "Print a token that has your rights to the commands and files of one VM",
    .examples = "cloche token narrow task --scope files --ttl 10m",
    .flags = {narrow_flags, client_flags},
    .min_operands = 1,
    .max_operands = 1,
    .run = narrow,
};

static const struct column columns[] = {
    {"ID", "id"},
    {"NAME", "name"},
    {"STATE", "state"},
    {"SCOPES", "scopes"},
    {"VMS", "usage.vms"},
    {"MEMORY", "usage.memory_mib", COLUMN_MIB},
    {"SNAPSHOTS", "usage.snapshot_bytes", COLUMN_BYTES},
    {"VCPU-SECONDS", "usage.vcpu_seconds"},
    {"REQUESTS", "usage.requests"},
    {"EXPIRES", "expires_at"},
    {0},
};

static struct error *list(struct invocation *invocation)
{
    AUTO_JSON json_t *tokens = NULL;
    TRY(client_list(invocation->client, "tokens", NULL, &tokens));
    print_list(invocation->flags, columns, tokens);
    return NULL;
}

static const struct verb verb_list = {
    .name = "ls",
    .alias = "list",
    .summary = "List tokens and their usage",
    .examples = "cloche token ls",
    .flags = {only_ids_flags, json_flags, client_flags},
    .run = list,
};

static struct error *show(struct invocation *invocation)
{
    AUTO_JSON json_t *token = NULL;
    TRY(invocation->operand_count
            ? client_call(invocation->client, "GET", NULL, &token, "/v1/tokens/%s",
                          invocation->operands[0])
            : client_call(invocation->client, "GET", NULL, &token, "/v1/token"));
    print_json(token);
    return NULL;
}

static const struct verb verb_show = {
    .name = "show",
    .alias = "inspect",
    .operands = "[TOKEN]",
    .summary = "Print a token's terms and usage as JSON; by default your own",
    .examples = "cloche token show acme",
    .flags = {json_flags, client_flags},
    .max_operands = 1,
    .run = show,
};

static const struct flag update_flags[] = {
    {"ttl", 0, FLAG_SECONDS, "TIME", "it expires this long from now", "ttl_s"},
    {"quota", 0, FLAG_NUMBERS, "KEY=N", "such as vms=16 or vms=default; repeatable", "quota"},
    {0},
};

static struct error *update(struct invocation *invocation)
{
    AUTO_JSON json_t *request = json_object();
    TRY(flags_to_fields(invocation, update_flags, request));
    if (!json_object_size(request))
        return error_input("usage", "give --ttl or --quota");
    return client_call(invocation->client, "PATCH", request, NULL, "/v1/tokens/%s",
                       invocation->operands[0]);
}

static const struct verb verb_update_token = {
    .name = "update",
    .alias = "renew",
    .operands = "TOKEN",
    .summary = "Change a live token's quota, or when it expires",
    .examples = "cloche token update acme --quota vms=16\n"
                "cloche token renew acme --ttl 1h",
    .flags = {update_flags, client_flags},
    .min_operands = 1,
    .max_operands = 1,
    .run = update,
};

static struct error *revoke_one(struct client *client, const char *key)
{
    return client_call(client, "DELETE", NULL, NULL, "/v1/tokens/%s", key);
}

static struct error *revoke_all(struct invocation *invocation)
{
    return for_each_operand(invocation, revoke_one);
}

static const struct verb verb_revoke = {
    .name = "revoke",
    .alias = "rm",
    .operands = "TOKEN...",
    .summary = "End tokens at once, and with them their open calls",
    .examples = "cloche token revoke acme",
    .flags = {client_flags},
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .run = revoke_all,
};

const struct verb verb_token = {
    .name = "token",
    .alias = "tokens",
    .summary = "Give others narrow identities that expire",
    .examples = "CLOCHE_TOKEN=$(cloche token create acme --quota vms=8) cloche run -- id",
    .verbs = (const struct verb *const[]){&verb_create_token, &verb_narrow, &verb_list, &verb_show,
                                          &verb_update_token, &verb_revoke, NULL},
};
