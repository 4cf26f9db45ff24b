#include "gateway/protocol/allowlist.h"

#include "base/text.h"
#include "gateway/protocol/own_addresses.h"

static struct error *parse_denied(const char *text, struct entry *entry)
{
    TRY(entry_parse(text, entry));
    if (entry->kind == ENTRY_RANGE && !entry->first_port)
        return NULL;
    return error_input(
        "invalid_field",
        "\"%.300s\" must be an address or a range without a port, like \"192.0.2.0/24\"", text);
}

struct error *allowlist_parse_policy(const json_t *allow, const json_t *deny,
                                     struct allowlist **list)
{
    size_t count = json_array_size(allow), denied_count = json_array_size(deny);
    if (MAX(count, denied_count) > ALLOWLIST_ENTRIES_MAX)
        return error_input("too_large", "\"%s\" has more than %d entries",
                           count > denied_count ? "allow" : "deny", ALLOWLIST_ENTRIES_MAX);
    AUTO_FREE struct allowlist *new =
        calloc(1, sizeof *new + (count + denied_count) * sizeof *new->entries);
    if (!new)
        return error_no_memory();
    for (; new->count < count; new->count++) {
        const char *text = json_string_value(json_array_get(allow, new->count));
        TRY(error_wrap(entry_parse(text ? text : "", &new->entries[new->count]), "\"allow\""));
    }
    for (; new->denied_count < denied_count; new->denied_count++) {
        const char *text = json_string_value(json_array_get(deny, new->denied_count));
        TRY(error_wrap(parse_denied(text ? text : "", &new->entries[count + new->denied_count]),
                       "\"deny\""));
    }
    *list = TAKE(new);
    return NULL;
}

struct error *allowlist_parse(const json_t *texts, struct allowlist **list)
{
    return allowlist_parse_policy(texts, NULL, list);
}

/* As in "allow", a range of IPv6 has no IPv4 address in it. */
bool allowlist_denies_range(const struct allowlist *list, struct range range)
{
    bool is_ipv4 = address_is_ipv4(range.first) && range.prefix >= ADDRESS_MAPPED_BITS;
    for (size_t i = list->count; i < list->count + list->denied_count; i++) {
        struct range denied = list->entries[i].range;
        if (range_holds(denied, range.first) && denied.prefix <= range.prefix &&
            (!is_ipv4 || denied.prefix >= ADDRESS_MAPPED_BITS))
            return true;
    }
    return false;
}

bool allowlist_denies(const struct allowlist *list, struct address address)
{
    return allowlist_denies_range(list, (struct range){address, ADDRESS_BITS}) ||
           allowlist_denies_range(list,
                                  (struct range){address_behind_nat64(address), ADDRESS_BITS});
}

const char *const host_aliases[] = {HOST_ALIAS, "host.docker.internal", "host.containers.internal",
                                    NULL};

bool name_is_host_alias(const char *name)
{
    for (const char *const *alias = host_aliases; *alias; alias++)
        if (text_equal(name, *alias))
            return true;
    return false;
}

static bool has_name(const struct entry *entry, const char *name)
{
    if (entry->kind == ENTRY_NAME && text_equal(entry->name.text, HOST_ALIAS))
        return name_is_host_alias(name);
    if (entry->kind == ENTRY_NAME)
        return text_equal(entry->name.text, name);
    if (entry->kind != ENTRY_SUBDOMAINS)
        return entry->kind == ENTRY_ANY;
    size_t length = strlen(name), domain = strlen(entry->name.text);
    return length > domain && name[length - domain - 1] == '.' &&
           text_equal(name + length - domain, entry->name.text);
}

static bool has_port(const struct entry *entry, uint16_t port)
{
    return port >= entry->first_port && port <= entry->last_port;
}

static bool has_service(const struct entry *entry, struct transport_port service)
{
    if (entry->udp != service.udp || !service.port)
        return false;
    if (entry->first_port)
        return has_port(entry, service.port);
    return entry->kind == ENTRY_ANY || service.port == HTTP_PORT || service.port == HTTPS_PORT;
}

bool entry_is_secret_host(const struct entry *entry, const char *name, uint16_t port)
{
    return has_name(entry, name) && (!entry->first_port || has_port(entry, port));
}

bool allowlist_knows_name(const struct allowlist *list, const char *name)
{
    for (size_t i = 0; i < list->count; i++)
        if (has_name(&list->entries[i], name))
            return true;
    return false;
}

bool allowlist_admits_name(const struct allowlist *list, const char *name,
                           struct transport_port service)
{
    for (size_t i = 0; i < list->count; i++)
        if (has_name(&list->entries[i], name) && has_service(&list->entries[i], service))
            return true;
    return false;
}

static bool is_hosts_own(struct address address)
{
    struct address own = address_from_ipv4(INADDR_LOOPBACK);
    return address_is_ipv4(address) ? memcmp(&address, &own, sizeof own) == 0
                                    : address_is_loopback(address);
}

static bool has_address(const struct entry *entry, struct address address, bool by_name)
{
    unsigned reserved = address_reserved_prefix(address);
    if (entry->kind == ENTRY_RANGE)
        return range_holds(entry->range, address) && entry->range.prefix >= reserved &&
               (!address_is_ipv4(address) || entry->range.prefix >= ADDRESS_MAPPED_BITS);
    if (entry->kind == ENTRY_ANY)
        return !reserved;
    return by_name && entry->kind == ENTRY_NAME && text_equal(entry->name.text, HOST_ALIAS) &&
           is_hosts_own(address);
}

bool allowlist_admits(const struct allowlist *list, const char *name, struct address address,
                      struct transport_port service)
{
    if (!address_is_a_host(address) || allowlist_denies(list, address) ||
        (*name && !allowlist_admits_name(list, name, service)))
        return false;
    if (*name && !address_reserved_prefix(address))
        return true;
    for (size_t i = 0; i < list->count; i++)
        if (has_address(&list->entries[i], address, *name) &&
            has_service(&list->entries[i], service))
            return true;
    return false;
}

static bool is_one_address(const struct entry *entry)
{
    return entry->kind == ENTRY_RANGE && entry->range.prefix == ADDRESS_BITS;
}

bool allowlist_spells_address(const struct allowlist *list, struct address address,
                              struct transport_port service)
{
    for (const struct entry *each = list->entries; each < list->entries + list->count; each++)
        if (is_one_address(each) && range_holds(each->range, address) && has_service(each, service))
            return true;
    return false;
}

static bool covers_ports(const struct entry *outer, const struct entry *inner)
{
    bool has_all = !inner->first_port && inner->kind == ENTRY_ANY;
    if (!inner->first_port && !has_all)
        return has_service(outer, (struct transport_port){HTTP_PORT, inner->udp}) &&
               has_service(outer, (struct transport_port){HTTPS_PORT, inner->udp});
    uint16_t first = has_all ? 1 : inner->first_port,
             last = has_all ? UINT16_MAX : inner->last_port;
    return has_service(outer, (struct transport_port){first, inner->udp}) &&
           has_service(outer, (struct transport_port){last, inner->udp}) &&
           (first == last || outer->first_port || outer->kind == ENTRY_ANY);
}

static bool covers_range(const struct entry *outer, struct range inner)
{
    /* A wide range that begins with NAT64's is reserved as the rest of it is. */
    struct address sample = inner.first;
    sample.bytes[ADDRESS_MAPPED_BITS / 8 - 1] |= inner.prefix < ADDRESS_MAPPED_BITS;
    unsigned reserved = address_reserved_prefix(sample);
    bool names_reserved = reserved && inner.prefix >= reserved;
    if (outer->kind != ENTRY_RANGE)
        return outer->kind == ENTRY_ANY && !names_reserved;
    return range_holds(outer->range, inner.first) && outer->range.prefix <= inner.prefix &&
           (!names_reserved || outer->range.prefix >= reserved) &&
           (!address_is_ipv4(inner.first) || outer->range.prefix >= ADDRESS_MAPPED_BITS);
}

static bool covers_hosts(const struct entry *outer, const struct entry *inner)
{
    const char *name = inner->name.text;
    if (inner->kind == ENTRY_RANGE)
        return covers_range(outer, inner->range);
    if (outer->kind == inner->kind && text_equal(outer->name.text, name))
        return true;
    if (inner->kind == ENTRY_ANY || (inner->kind == ENTRY_NAME && text_equal(name, HOST_ALIAS)))
        return false;
    return outer->kind != ENTRY_NAME && has_name(outer, name);
}

bool allowlist_covers(const struct allowlist *list, const struct entry *entry)
{
    bool opens_host = is_one_address(entry) && !address_reserved_prefix(entry->range.first) &&
                      address_is_own(entry->range.first, getenv(OUTER_ADDRESSES_VARIABLE));
    for (const struct entry *each = list->entries; each < list->entries + list->count; each++)
        if (covers_hosts(each, entry) && covers_ports(each, entry) &&
            (!opens_host || is_one_address(each)))
            return true;
    return false;
}

bool allowlist_covers_secret_host(const struct allowlist *list, const struct entry *entry)
{
    for (const struct entry *each = list->entries; each < list->entries + list->count; each++)
        if (covers_hosts(each, entry) && (!entry->first_port || covers_ports(each, entry)))
            return true;
    return false;
}
