/* Tells a caller that what it asks for has expired, while the event about that is kept. */
#pragma once

#include "api/daemon/service/caller.h"

/* Takes the outcome of looking for the VM or snapshot `key`, which may be NULL, and returns it. */
MUST_CHECK struct error *expired_explain(const struct caller *caller, const char *key,
                                         struct error *error);
