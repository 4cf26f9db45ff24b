/* The certificate authority that a daemon's guests trust for the hosts of their secrets. */
#pragma once

#include "base/error.h"

/* A new one, as PEM: its certificate, and then its key. The caller frees it. */
MUST_CHECK struct error *authority_create(char **authority);

/* The certificate alone. The caller frees it. */
MUST_CHECK struct error *authority_certificate(const char *authority, char **certificate);

/* Fails with an input error unless `pem` holds at least one certificate, and no broken one. */
MUST_CHECK struct error *authority_check_roots(const char *pem);
