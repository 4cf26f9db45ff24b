/* Checks bytes against a digest in OCI's form, "ALGORITHM:HEX". */
#pragma once

#include <nettle/nettle-meta.h>
#include <nettle/sha2.h>

#include "rootfs/import/job.h"

struct verifier {
    const char *expected;
    const struct nettle_hash *algorithm;
    union {
        struct sha256_ctx sha256;
        struct sha512_ctx sha512;
    } state;
};

/* Fails unless `expected` is a well-formed digest. It must outlive the verifier. */
MUST_CHECK struct error *verifier_start(struct verifier *verifier, const char *expected);
void verifier_add(struct verifier *verifier, struct span bytes);
MUST_CHECK struct error *verifier_finish(struct verifier *verifier);
