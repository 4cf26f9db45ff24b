/* The entries of a VM's "allow", and what they let it reach. docs/network.md has their forms. */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "gateway/protocol/address.h"

#define HOST_NAME_BYTES 253
#define ALLOWLIST_ENTRIES_MAX 1024

/* The ports of an entry that gives none. */
#define HTTP_PORT 80
#define HTTPS_PORT 443

/* Stands for the host's loopback. */
#define HOST_ALIAS "host.internal"

/*
 * A guest may use Docker's and Podman's names for it too. But only an entry that says HOST_ALIAS
 * opens the loopback: one with those names may be from a time when they meant nothing.
 */
extern const char *const host_aliases[]; /* ends with NULL */
bool name_is_host_alias(const char *name);

struct host_name {
    char text[HOST_NAME_BYTES + 1];
};

/* Gives the name in lower case and without a trailing dot. No form of an address is a name. */
bool host_name_parse(const char *text, size_t length, struct host_name *name);

struct entry {
    enum {
        ENTRY_ANY,
        ENTRY_NAME,
        ENTRY_SUBDOMAINS,
        ENTRY_RANGE,
    } kind;
    struct host_name name;
    struct range range;
    uint16_t first_port, last_port; /* 0 if it gives none */
    bool udp;
};

/* The error is an "invalid_field" that shows the right form. */
MUST_CHECK struct error *entry_parse(const char *text, struct entry *entry);

/* The same for one of a secret's "hosts", which can only be names. */
MUST_CHECK struct error *entry_parse_secret_host(const char *text, struct entry *entry);

/* An entry without a port matches every port. */
bool entry_is_secret_host(const struct entry *entry, const char *name, uint16_t port);

struct allowlist {
    size_t count, denied_count;
    struct entry entries[]; /* those of "allow", and after them the ranges of "deny" */
};

/* From an array of strings, or NULL for none. The caller frees it. */
MUST_CHECK struct error *allowlist_parse(const json_t *texts, struct allowlist **list);

/* The same, with the addresses and ranges of "deny", which none of its entries then opens. */
MUST_CHECK struct error *allowlist_parse_policy(const json_t *allow, const json_t *deny,
                                                struct allowlist **list);

bool allowlist_denies(const struct allowlist *list, struct address address);

/* Whether one of its denied ranges holds all of `range`. */
bool allowlist_denies_range(const struct allowlist *list, struct range range);

struct transport_port {
    uint16_t port;
    bool udp;
};

/* Whether the name may be looked up at all. */
bool allowlist_knows_name(const struct allowlist *list, const char *name);

bool allowlist_admits_name(const struct allowlist *list, const char *name,
                           struct transport_port service);

/*
 * The final check before a connect. `name` resolved to `address`, or is "" if the guest gave the
 * address itself.
 */
bool allowlist_admits(const struct allowlist *list, const char *name, struct address address,
                      struct transport_port service);

/* Whether an entry is for this one address. Only such an entry opens a public one of the host. */
bool allowlist_spells_address(const struct allowlist *list, struct address address,
                              struct transport_port service);

/* Whether one of the list's entries admits all that `entry` does. */
bool allowlist_covers(const struct allowlist *list, const struct entry *entry);

/* The same for one of a secret's hosts. Without a port it lies within an entry for any port. */
bool allowlist_covers_secret_host(const struct allowlist *list, const struct entry *entry);
