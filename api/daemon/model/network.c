#include "api/daemon/model/network.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <stdio.h>

#include "api/daemon/model/headers.h"
#include "api/daemon/model/names.h"
#include "api/daemon/model/network_entry.h"
#include "base/text.h"
#include "gateway/protocol/allowlist.h"

/* clang-format off */
#define POLICY_FIELDS                                                                              \
    {"allow", FIELD_TEXTS, 0, LIMIT_BODY_BYTES, .tidy = network_entry_tidy},                       \
    {"deny", FIELD_TEXTS, 0, LIMIT_BODY_BYTES, .tidy = network_entry_tidy},                        \
    {"secrets", FIELD_TEXTS, 0, LIMIT_BODY_BYTES},                                                 \
    {"headers", FIELD_OBJECTS, 0, LIMIT_HEADERS, .members = header_fields}
/* clang-format on */

const struct field policy_fields[] = {POLICY_FIELDS, {0}};

const struct field network_fields[] = {
    POLICY_FIELDS,
    {"tap", FIELD_TEXT, 1, IFNAMSIZ - 1},
    {"address", FIELD_TEXT, 1, 64},
    {"gateway", FIELD_TEXT, 1, 64},
    {0},
};

struct error *network_from_json(json_t *object, struct network *network)
{
    AUTO_JSON json_t *stored = json_object_get(object, "tap")
                                   ? json_object()
                                   : json_pack("{s:[], s:[]}", "allow", "secrets");
    if (!stored || (object && json_object_update(stored, object) < 0))
        return error_no_memory();
    *network = (struct network){
        .stored = json_incref(stored),
        .allow = json_object_get(stored, "allow"),
        .deny = json_object_get(stored, "deny"),
        .secrets = json_object_get(stored, "secrets"),
        .headers = json_object_get(stored, "headers"),
        .tap = json_text_at(stored, "tap"),
        .address = json_text_at(stored, "address"),
        .gateway = json_text_at(stored, "gateway"),
    };
    return NULL;
}

struct error *network_set_headers(struct network *network, json_t *headers)
{
    AUTO_JSON json_t *stored = json_copy(network->stored);
    if (!stored)
        return error_no_memory();
    json_object_del(stored, "headers");
    if (json_array_size(headers))
        TRY(json_put(stored, "headers", json_incref(headers)));
    network_release(network);
    return network_from_json(stored, network);
}

bool network_has_same_headers(const struct network *network, const struct network *other)
{
    return network->headers == other->headers || json_equal(network->headers, other->headers);
}

json_t *network_to_json(const struct network *network)
{
    return headers_hide_values(network->stored);
}

struct network network_copy(const struct network *network)
{
    json_incref(network->stored);
    return *network;
}

void network_release(struct network *network)
{
    json_decref(network->stored);
    *network = (struct network){0};
}

static bool parse_host(const char *text, size_t length, uint32_t *host)
{
    char copy[INET_ADDRSTRLEN];
    struct in_addr address;
    if (snprintf(copy, sizeof copy, "%.*s", (int)length, text) >= (int)sizeof copy ||
        inet_pton(AF_INET, copy, &address) != 1)
        return false;
    *host = ntohl(address.s_addr);
    uint32_t first_byte = *host >> 24;
    return first_byte != 0 && first_byte != IN_LOOPBACKNET && !IN_MULTICAST(*host) &&
           *host != INADDR_BROADCAST;
}

static struct error *check_addresses(const struct network *network)
{
    const char *address = network->address, *gateway = network->gateway;
    if (gateway && !address)
        return error_input("missing_field", "\"network.gateway\" needs \"network.address\"");
    if (!address)
        return NULL;
    if (!network->tap)
        return error_input("missing_field", "\"network.address\" needs \"network.tap\"");

    uint32_t own, router;
    uint64_t prefix;
    const char *slash = strchr(address, '/');
    if (!slash || !parse_host(address, (size_t)(slash - address), &own) ||
        !text_to_number(slash + 1, 10, &prefix) || prefix < 1 || prefix > 32)
        return error_input("invalid_field",
                           "\"network.address\" must be like \"192.0.2.2/24\", not \"%s\"",
                           address);
    if (gateway && (!parse_host(gateway, strlen(gateway), &router) || router == own ||
                    (uint64_t)(router ^ own) >> (32 - prefix)))
        return error_input("invalid_field",
                           "\"network.gateway\" must be another address in %s, not \"%s\"", address,
                           gateway);
    return NULL;
}

struct error *network_check(const struct network *network)
{
    TRY(check_addresses(network));
    if (network->tap && (network->allow || network->deny || network->secrets || network->headers))
        return error_input("invalid_field", "\"network.tap\" leads past the gateway, so it cannot "
                                            "have \"allow\", \"deny\", \"secrets\" or \"headers\"");
    AUTO_FREE struct allowlist *list = NULL;
    TRY(allowlist_parse_policy(network->allow, network->deny, &list));
    if (json_array_size(network->secrets) > LIMIT_SECRETS_PER_VM)
        return error_input("too_large", "a VM can have %d \"secrets\"", LIMIT_SECRETS_PER_VM);
    return headers_check(network->headers);
}

const char *const network_outcome_names[] = {
    [JOURNAL_ALLOWED] = "allowed", [JOURNAL_DENIED] = "denied", [JOURNAL_FAILED] = "failed"};

json_t *network_record_to_json(const struct journal_record *record)
{
    static const char *const protocols[JOURNAL_PROTOCOL_COUNT] = {
        [JOURNAL_TCP] = "tcp",   [JOURNAL_UDP] = "udp",     [JOURNAL_DNS] = "dns",
        [JOURNAL_ICMP] = "icmp", [JOURNAL_HTTPS] = "https", [JOURNAL_GATEWAY] = "gateway"};
    const struct journal_event *event = &record->event;
    return json_pack("{s:s, s:o, s:s, s:s, s:s?, s:s?, s:I, s:o, s:o}", "host", event->host, "port",
                     event->port ? json_integer(event->port) : json_null(), "protocol",
                     protocols[event->protocol], "outcome", network_outcome_names[event->outcome],
                     "reason", unless_empty(event->reason), "secret", unless_empty(event->secret),
                     "count", (json_int_t)record->count, "first_at",
                     json_from_time(record->first_ms), "last_at", json_from_time(record->last_ms));
}

bool network_record_uses_secret(const struct journal_record *record)
{
    return record->event.secret[0] && record->event.outcome == JOURNAL_ALLOWED;
}
