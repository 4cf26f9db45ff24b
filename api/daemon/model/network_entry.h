/* An entry of an allowlist, or a host of a secret or a header, as people type it. */
#pragma once

#include "api/common/json.h"

/* As it is stored: without spaces around it, and with HOST_ALIAS for Docker's and Podman's names of
 * the host. */
json_t *network_entry_tidy(const char *text);
