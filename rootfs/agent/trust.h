/* Makes the guest's programs trust the authority with which its gateway ends TLS. */
#pragma once

#include "base/error.h"

/* `certificate` is PEM. Paths are taken from `root`, which is "" in a guest. Can be repeated. */
MUST_CHECK struct error *trust_authority(const char *root, const char *certificate);
