#include "rootfs/import/digest.h"

#include <endian.h>
#include <errno.h>
#include <nettle/base16.h>

#include "base/io.h"
#include "base/sha256.h"
#include "base/text.h"

#define IMAGE_DIGEST_PREFIX "cloche-image-1\n"

struct error *verifier_start(struct verifier *verifier, const char *expected)
{
    static const struct nettle_hash *const algorithms[] = {&nettle_sha256, &nettle_sha512};
    for (size_t i = 0; i < ARRAY_SIZE(algorithms); i++) {
        const char *rest = text_after(expected, algorithms[i]->name);
        size_t digits = BASE16_ENCODE_LENGTH(algorithms[i]->digest_size);
        if (!rest || *rest++ != ':' || strspn(rest, "0123456789abcdef") != digits || rest[digits])
            continue;
        *verifier = (struct verifier){expected, algorithms[i]};
        algorithms[i]->init(&verifier->state);
        return NULL;
    }
    return invalid_image("\"%.200s\" is no SHA-256 or SHA-512 digest", expected);
}

void verifier_add(struct verifier *verifier, struct span bytes)
{
    if (bytes.size)
        verifier->algorithm->update(&verifier->state, bytes.size, bytes.data);
}

struct error *verifier_finish(struct verifier *verifier)
{
    const struct nettle_hash *algorithm = verifier->algorithm;
    uint8_t sum[SHA512_DIGEST_SIZE];
    char actual[BASE16_ENCODE_LENGTH(sizeof sum) + 1] = "";
    algorithm->digest(&verifier->state, algorithm->digest_size, sum);
    base16_encode_update(actual, algorithm->digest_size, sum);
    if (text_equal(actual, strchr(verifier->expected, ':') + 1))
        return NULL;
    return error_input("digest_mismatch", "its digest is %s:%s, but should be %s", algorithm->name,
                       actual, verifier->expected);
}

static void hash_number(struct sha256_ctx *hash, uint64_t number)
{
    number = htole64(number);
    sha256_update(hash, sizeof number, (const uint8_t *)&number);
}

static struct error *hash_range(struct sha256_ctx *hash, int fd, uint64_t start, uint64_t end)
{
    AUTO_FREE uint8_t *piece = malloc(PIECE_BYTES);
    if (!piece)
        return error_no_memory();
    for (; start < end; start += PIECE_BYTES) {
        size_t size = MIN(PIECE_BYTES, end - start);
        TRY(read_all_at(fd, piece, size, start));
        memset(piece + size, 0, align_up(size, BLOCK_BYTES) - size);
        for (size_t at = 0; at < size; at += BLOCK_BYTES) {
            if (is_zero_block(piece + at))
                continue;
            hash_number(hash, start + at);
            sha256_update(hash, BLOCK_BYTES, piece + at);
        }
    }
    return NULL;
}

struct error *import_digest(int fd, struct image_digest *digest)
{
    uint64_t size, end = 0;
    struct sha256_ctx hash;
    TRY(file_size(fd, &size));
    sha256_init(&hash);
    sha256_update(&hash, strlen(IMAGE_DIGEST_PREFIX), (const uint8_t *)IMAGE_DIGEST_PREFIX);
    hash_number(&hash, size);
    while (end < size) {
        off_t data = lseek(fd, (off_t)end, SEEK_DATA);
        if (data < 0 && errno == ENXIO)
            break;
        off_t hole = data < 0 ? -1 : lseek(fd, data, SEEK_HOLE);
        if (hole < 0)
            return error_host(errno, "find the image's holes");
        end = MIN(align_up((uint64_t)hole, BLOCK_BYTES), size);
        TRY(hash_range(&hash, fd, align_down((uint64_t)data, BLOCK_BYTES), end));
    }
    sha256_finish(&hash, digest->text);
    return NULL;
}
