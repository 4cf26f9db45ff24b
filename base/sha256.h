/* SHA-256 as text. There is no object file, so only the programs that use this link nettle. */
#pragma once

#include <nettle/base16.h>
#include <nettle/sha2.h>

#define SHA256_DIGITS 64

/* Ends the hash, and writes it as a string of lower-case hexadecimal digits. */
static inline void sha256_finish(struct sha256_ctx *hash, char text[SHA256_DIGITS + 1])
{
    uint8_t sum[SHA256_DIGEST_SIZE];
    sha256_digest(hash, sizeof sum, sum);
    base16_encode_update(text, sizeof sum, sum);
    text[SHA256_DIGITS] = '\0';
}
