#include "api/daemon/model/lifetime.h"

#include "api/common/names.h"
#include "base/text.h"

const char *const on_expiry_names[] = {"delete", "suspend", "suspend_until_resumed", "stop", NULL};

static const char *const suspend_reason_names[] = {NULL, "idle", "expired", "until_resumed", NULL};

/* 0 unless it is one of the names after the first. */
static unsigned index_of(const char *name, const char *const *names)
{
    for (unsigned i = 1; name && names[i]; i++)
        if (text_equal(names[i], name))
            return i;
    return 0;
}

enum on_expiry on_expiry_from_name(const char *name)
{
    return index_of(name, on_expiry_names);
}

struct error *lifetime_check(const struct lifetime *lifetime, const struct spec *spec)
{
    if (!lifetime->idle_s &&
        (lifetime->on_expiry == ON_EXPIRY_DELETE || lifetime->on_expiry == ON_EXPIRY_STOP))
        return NULL;
    return error_wrap(spec_check_suspendable(spec), "\"%s\"",
                      lifetime->idle_s ? "idle_s" : "on_expiry");
}

const char *suspend_reason_name(enum suspend_reason reason)
{
    return suspend_reason_names[reason];
}

enum suspend_reason suspend_reason_from_name(const char *name)
{
    return index_of(name, suspend_reason_names);
}

struct error *error_expired(struct error *refusal, int64_t expired_ms)
{
    AUTO(error_free) struct error *plain = refusal;
    return error_input(plain->code, "%s" EXPIRED_AT "%s, when its \"ttl_s\" ran out",
                       plain->message, time_to_text(expired_ms).text);
}
