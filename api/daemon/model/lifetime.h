/* What becomes of a VM that is left alone. */
#pragma once

#include "api/daemon/model/spec.h"

enum on_expiry {
    ON_EXPIRY_DELETE,
    ON_EXPIRY_SUSPEND,
    ON_EXPIRY_SUSPEND_UNTIL_RESUMED,
    ON_EXPIRY_STOP,
};

extern const char *const on_expiry_names[]; /* ends with NULL */

/* NULL gives the default. */
enum on_expiry on_expiry_from_name(const char *name);

/* All zeros is the default. */
struct lifetime {
    int64_t idle_s;       /* after which it is suspended, or 0 */
    int64_t resume_ttl_s; /* which it gets when it resumes without an expiry, or 0 */
    enum on_expiry on_expiry;
};

/* Refuses one that would suspend a VM that cannot be. */
MUST_CHECK struct error *lifetime_check(const struct lifetime *lifetime, const struct spec *spec);

enum suspend_reason {
    SUSPEND_REQUESTED,
    SUSPEND_IDLE,
    SUSPEND_EXPIRED,
    SUSPEND_UNTIL_RESUMED, /* no tool call wakes it */
};

/* The first has no name, and is NULL. */
const char *suspend_reason_name(enum suspend_reason reason);
enum suspend_reason suspend_reason_from_name(const char *name);

/* Takes over `refusal`, and adds when the "ttl_s" of its VM or snapshot ran out. */
MUST_CHECK struct error *error_expired(struct error *refusal, int64_t expired_ms);
