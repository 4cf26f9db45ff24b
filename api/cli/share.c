#include <stdio.h>

#include "api/cli/id_prefix.h"
#include "api/cli/table.h"
#include "api/cli/verbs.h"
#include "base/text.h"

static const struct flag share_flags[] = {
    {"public", 0, FLAG_SWITCH, NULL, "open it to everybody, with no key", "public"},
    {"ttl", 0, FLAG_SECONDS, "TIME", "it ends after this long", "ttl_s"},
    {"host", 0, FLAG_TEXT, "HOST", "the Host header for the guest, such as localhost:3000", "host"},
    {"revoke", 0, FLAG_TEXT, "ID", "end this share, and cut its connections"},
    {0},
};

static struct error *revoke_share(struct client *client, const char *vm, const char *id)
{
    return client_call(client, "DELETE", NULL, NULL, "/v1/vms/%s/shares/%s", vm, id);
}

static struct error *create(const struct invocation *invocation, json_t *request)
{
    const char *vm = invocation->operands[0];
    AUTO_JSON json_t *share = NULL;
    uint64_t port;
    if (!text_to_number(invocation->operands[1], 10, &port) || port < 1 || port > UINT16_MAX)
        return error_input("usage", "the port is from 1 to 65535, not \"%s\"",
                           invocation->operands[1]);
    TRY(json_put(request, "port", json_integer((json_int_t)port)));
    TRY(client_call(invocation->client, "POST", request, &share, "/v1/vms/%s/shares", vm));
    if (json_true_at(invocation->flags, "json")) {
        print_json(share);
        return NULL;
    }
    if (json_text_at(share, "url")) {
        puts(json_text_at(share, "url"));
        return NULL;
    }
    /* It would open the port once a front starts, and nobody would know. */
    TRY(revoke_share(invocation->client, vm, json_text_at(share, "id") ?: ""));
    return error_input("no_front", "the daemon knows no front that could serve the URL: start "
                                   "`cloche front`, or give `cloche serve` a --front-url");
}

static const struct column columns[] = {
    {"ID", "id"}, {"PORT", "port"}, {"PUBLIC", "public"}, {"EXPIRES", "expires_at"}, {"URL", "url"},
    {0},
};

/* Lists the VM's shares, or revokes one. */
static struct error *list_or_revoke(const struct invocation *invocation, const char *revoked)
{
    AUTO_JSON json_t *vm = NULL, *shares = NULL;
    struct id id = {0};
    TRY(client_call(invocation->client, "GET", NULL, &vm, "/v1/vms/%s", invocation->operands[0]));
    AUTO_FREE char *name = text_format("vms/%s/shares", json_text_at(vm, "id") ?: "");
    if (!name)
        return error_no_memory();
    if (revoked) {
        TRY(id_prefix_find(invocation->client, name, ID_PREFIX_SHARE, revoked, &id));
        return revoke_share(invocation->client, invocation->operands[0],
                            id.text[0] ? id.text : revoked);
    }
    TRY(client_list(invocation->client, name, NULL, &shares));
    print_list(invocation->flags, columns, shares);
    return NULL;
}

static struct error *share(struct invocation *invocation)
{
    const char *revoked = json_text_at(invocation->flags, "revoke");
    AUTO_JSON json_t *request = json_object();
    TRY(flags_to_fields(invocation, share_flags, request));
    if (invocation->operand_count == 2)
        return revoked ? error_input("usage", "give a port or --revoke, not both")
                       : create(invocation, request);
    if (json_object_size(request))
        return error_input("usage", "give the port that is to be shared");
    return list_or_revoke(invocation, revoked);
}

const struct verb verb_share = {
    .name = "share",
    .operands = "VM [PORT]",
    .summary = "Print a URL for a VM's port; without a port, list its shares",
    .details = "`cloche front` serves the URL. It has a key in it, unless the share is public.",
    .examples = "cloche share task 3000 --ttl 1h\n"
                "cloche share task\n"
                "cloche share task --revoke shr-1k2j3h4g5f6d7s8a",
    .flags = {share_flags, only_ids_flags, json_flags, client_flags},
    .min_operands = 1,
    .max_operands = 2,
    .run = share,
};
