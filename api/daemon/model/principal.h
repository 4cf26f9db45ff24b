/*
 * Who is asking: the operator or a token. All zeros is nobody, who has no scope, owns nothing and
 * sees nothing, so a principal that was never set fails closed.
 */
#pragma once

#include "api/daemon/model/grant.h"
#include "api/daemon/model/vm_record.h"

MUST_CHECK struct error *token_unknown_error(void) __attribute__((returns_nonnull));

/* Bits, in the order of `scope_names`. */
enum scope {
    SCOPE_VMS = 1 << 0,
    SCOPE_EXEC = 1 << 1,
    SCOPE_FILES = 1 << 2,
    SCOPE_SNAPSHOTS = 1 << 3,
    SCOPE_IMAGES = 1 << 4,
    SCOPE_APPROVE = 1 << 5,
    SCOPE_AUDIT = 1 << 6,
    SCOPE_METRICS = 1 << 7,
    SCOPE_SSH = 1 << 8,
    SCOPE_MOVE = 1 << 9,
    SCOPE_ALL_VMS = 1 << 10, /* opens no route: the token is given every VM and snapshot */

    SCOPE_ANY = 1 << 11,      /* every token has this one */
    SCOPE_OPERATOR = 1 << 12, /* no token has this one */
    SCOPE_PEER = 1 << 13,     /* nor this, which is for other hosts */
};

#define SCOPES_OF_GRANTS (SCOPE_EXEC | SCOPE_FILES)
#define SCOPES_USING_VMS (SCOPE_VMS | SCOPE_EXEC | SCOPE_FILES | SCOPE_SNAPSHOTS)

extern const char *const scope_names[]; /* ends with NULL */

enum quota {
    QUOTA_VMS,
    QUOTA_VCPUS,
    QUOTA_MEMORY_MIB,
    QUOTA_DISK_MIB,
    QUOTA_SNAPSHOT_BYTES,
    QUOTA_IMAGE_BYTES,
    QUOTA_REQUESTS_PER_S,
    QUOTA_CONNECTIONS,
    QUOTA_COUNT,
};

#define QUOTA_UNLIMITED INT64_MAX

/* Their names and ranges, by enum quota. */
extern const struct field quota_fields[];

/* What a token may give its VMs, as arrays of strings. Without `images` it may import its own. */
struct ceilings {
    json_t *images, *hosts, *secrets;
};

/* Never changed, but for the quota of a live token, which `terms` then no longer show. */
struct principal {
    enum {
        PRINCIPAL_NOBODY,
        PRINCIPAL_TOKEN,
        PRINCIPAL_OPERATOR,
        PRINCIPAL_NARROWED, /* either of those two, with only what `grant` gives */
    } kind;
    struct id id; /* a token's */
    const struct grant *grant;
    unsigned scopes;
    _Atomic int64_t quota[QUOTA_COUNT];

    json_t *terms;     /* a token's, as the store and the API have them; this owns all below */
    const char *name;  /* or NULL */
    const char *vm;    /* the id of the one VM that it is for, or NULL */
    json_t *snapshots; /* the ids of those that it was given */
    json_t *approves;  /* the ids of the tokens whose calls it may approve, or NULL */
    json_t *rules;     /* for its own calls */
    struct ceilings ceilings;
    struct vm_limits limits; /* of the VMs that it creates */
    bool ends_vms;           /* its VMs are deleted when it ends */
};

extern const struct principal principal_operator, principal_nobody;

/* It is nobody, but for SCOPE_PEER. */
extern const struct principal principal_other_host;

/* Borrows `terms`. */
struct principal principal_of_token(struct id id, json_t *terms);

/* Of the narrow token that it gets if it asks for nothing else. */
struct grant principal_default_grant(const struct principal *parent, const struct id *vm);

/* It has the name and the rules of `parent`, and borrows from both arguments. */
struct principal principal_narrowed(const struct principal *parent, const struct grant *grant);

bool principal_is_operator(const struct principal *principal);

/* The owner of what it makes, as the store has it: "" for the operator. */
const char *principal_owner(const struct principal *principal);

/* As the API shows an owner: "operator", or a token's id. */
const char *owner_title(const char *owner);

/* Whether it sees every VM and snapshot, as the operator does. */
bool principal_sees_all(const struct principal *principal);

/* Whether it made the VM, was given it, or sees all. */
bool principal_sees_vm(const struct principal *principal, const struct vm_ref *vm);

/* Fails unless it has one of `scopes`. The message names what was refused as `what`. */
MUST_CHECK struct error *principal_check_scopes(const struct principal *principal, unsigned scopes,
                                                const char *what);

/* Fails if it is narrowed, unless by one of the kinds of grant in `grants`. */
MUST_CHECK struct error *principal_check_grants(const struct principal *principal, unsigned grants,
                                                const char *what);

/* Fails with "quota_exceeded" if `wanted` is more than it may have. */
MUST_CHECK struct error *principal_check_quota(const struct principal *principal, enum quota quota,
                                               int64_t wanted);
