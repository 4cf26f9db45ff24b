/* A VM's "network": a policy for its gateway, or else a TAP device. */
#pragma once

#include "api/common/fields.h"
#include "gateway/protocol/journal.h"

/* The members of a policy, and those of either kind. */
extern const struct field policy_fields[], network_fields[];

/* Never changed. */
struct network {
    json_t *stored; /* its form in the database, which owns all below */

    json_t *allow, *deny, *secrets;      /* of a policy: arrays of strings; `deny` may be NULL */
    json_t *headers;                     /* of a policy, or NULL: see headers.h */
    const char *tap, *address, *gateway; /* of a TAP device; each may be NULL */
};

/* From an object with `network_fields`. NULL gives the policy that allows nothing. */
MUST_CHECK struct error *network_from_json(json_t *object, struct network *network);

/* Replaces its headers. `headers` may be NULL. */
MUST_CHECK struct error *network_set_headers(struct network *network, json_t *headers);

bool network_has_same_headers(const struct network *network, const struct network *other);

/* As the API shows it, or NULL for all zeros. */
json_t *network_to_json(const struct network *network);

struct network network_copy(const struct network *network);
void network_release(struct network *network);
#define AUTO_NETWORK __attribute__((cleanup(network_release)))

/* Checks all that a request can get wrong, except whether its secrets exist. */
MUST_CHECK struct error *network_check(const struct network *network);

extern const char *const network_outcome_names[]; /* by enum journal_outcome */

/* An entry of a network log, as the API and the audit log show it. */
json_t *network_record_to_json(const struct journal_record *record);

bool network_record_uses_secret(const struct journal_record *record);
