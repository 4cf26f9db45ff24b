#include "api/daemon/vm/authorities.h"

#include <stdio.h>

#include "api/daemon/model/headers.h"
#include "api/daemon/store/secrets.h"
#include "base/text.h"
#include "gateway/protocol/allowlist.h"
#include "rootfs/protocol/protocol.h"

struct error *intercepted_find(struct store *store, const struct network *network,
                               struct intercepted *found)
{
    TRY(secrets_find_all(store, network->secrets, &found->secrets));
    TRY(headers_for_gateway(network->headers, found->secrets, &found->headers));
    found->all = json_copy(found->secrets);
    return json_array_extend(found->all, found->headers) < 0 ? error_no_memory() : NULL;
}

void intercepted_release(struct intercepted *found)
{
    json_decref(found->secrets);
    json_decref(found->headers);
    json_decref(found->all);
}

static bool has_tokens_choice(const json_t *items)
{
    for (size_t i = 0; i < json_array_size(items); i++)
        if (json_text_at(json_array_get(items, i), "owner"))
            return true;
    return false;
}

struct error *authorities_choose(struct store *store, const struct vm_ref *vm, const json_t *items,
                                 struct guest_trust *trust)
{
    AUTO_FREE char *master = NULL;
    TRY(secrets_master_key(store, &master));
    const char *owner = authority_name_owner(master, &trust->name);
    if (owner && (text_equal(owner, vm->owner.text) || !has_tokens_choice(items)))
        return NULL;
    return authority_name_for(master, vm->id.text, vm->owner.text, &trust->name);
}

/* `*shared` stays NULL unless the guest is to go on trusting that of release 0.1.0. */
static struct error *load(struct store *store, const json_t *items, const struct guest_trust *trust,
                          char **chosen, char **shared)
{
    AUTO_FREE char *master = NULL;
    TRY(secrets_master_key(store, &master));
    TRY(authority_derive(master, trust->name.text, chosen));
    return trust->has_old_agent && !has_tokens_choice(items)
               ? secrets_shared_authority(store, shared)
               : NULL;
}

struct error *authorities_put(struct store *store, const json_t *items,
                              const struct guest_trust *trust, struct channel *channel)
{
    AUTO_FREE char *chosen = NULL, *shared = NULL, *first = NULL, *second = NULL;
    uint32_t hash = 0;
    TRY(load(store, items, trust, &chosen, &shared));
    if (shared)
        TRY(authority_certificate(shared, &first, &hash));
    TRY(authority_certificate(chosen, &second, &hash));
    AUTO_FREE char *both = text_format("%s%s", first ?: "", second);
    if (!both)
        return error_no_memory();
    channel_put_text(channel, TAG_AUTHORITY, both);
    channel_put_text(channel, TAG_AUTHORITY_NAME, trust->name.text);
    channel_put_number(channel, TAG_AUTHORITY_HASH, hash);
    return NULL;
}

/* Each is an object that serves as a set. With `wildcards`, a domain gives one of `hosts` too. */
static struct error *collect_names(const json_t *items, bool wildcards, json_t *hosts,
                                   json_t *domains)
{
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *texts = json_object_get(json_array_get(items, i), "hosts");
        for (size_t j = 0; j < json_array_size(texts); j++) {
            struct entry entry;
            TRY(entry_parse_secret_host(json_string_value(json_array_get(texts, j)), &entry));
            bool is_domain = entry.kind == ENTRY_SUBDOMAINS;
            TRY(json_put(is_domain ? domains : hosts, entry.name.text, json_true()));
            char wildcard[sizeof entry.name.text + 2];
            snprintf(wildcard, sizeof wildcard, "*.%s", entry.name.text);
            if (is_domain && wildcards)
                TRY(json_put(hosts, wildcard, json_true()));
            bool is_host = !is_domain && text_equal(entry.name.text, HOST_ALIAS);
            for (const char *const *alias = host_aliases; is_host && *alias; alias++)
                TRY(json_put(hosts, *alias, json_true()));
        }
    }
    return NULL;
}

static struct error *issue(typeof(authority_delegate) *make, const char *authority, json_t *names,
                           json_t *settings, const char *member)
{
    if (!json_object_size(names))
        return NULL;
    AUTO_FREE const char **list = calloc(json_object_size(names) + 1, sizeof *list);
    AUTO_FREE char *pem = NULL;
    if (!list)
        return error_no_memory();
    size_t count = 0;
    for (void *each = json_object_iter(names); each; each = json_object_iter_next(names, each))
        list[count++] = json_object_iter_key(each);
    TRY(make(authority, list, &pem));
    return json_put(settings, member, json_string(pem));
}

/* The shared authority cannot delegate, so it vouches for one level below a domain. */
struct error *authorities_issue(struct store *store, const json_t *items,
                                const struct guest_trust *trust, json_t *settings)
{
    AUTO_FREE char *chosen = NULL, *shared = NULL;
    AUTO_JSON json_t *hosts = json_object(), *domains = json_object();
    TRY(load(store, items, trust, &chosen, &shared));
    TRY(collect_names(items, shared != NULL, hosts, domains));
    TRY(issue(authority_issue_for_hosts, shared ?: chosen, hosts, settings, "for_hosts"));
    return issue(authority_delegate, chosen, domains, settings, "delegate");
}
