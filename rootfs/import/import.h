/*
 * Turns a container image or a root file system into a sparse ext4 file, without privileges and
 * without mounting. No path of the input is ever given to the host's kernel. The same input always
 * gives the same bytes.
 *
 * The input may be an OCI archive, a `docker save` archive, a plain tar or an ext4 image, each also
 * compressed with gzip, zstd or xz. Bad input is an error with the code "invalid_image",
 * "digest_mismatch", "wrong_platform", "ambiguous_image" or "too_large".
 */
#pragma once

#include <jansson.h>

#include "base/buffer.h"
#include "base/error.h"

#define IMPORT_FREE_BYTES (2 * GIB) /* the least room in a file system that an import makes */
#define IMPORT_DEPTH_MAX 512
#define IMPORT_LAYERS_MAX 1024
#define IMPORT_MANIFESTS_MAX 1024
#define IMPORT_JSON_BYTES_MAX (4 * MIB)
#define IMPORT_CONFIG_BYTES_MAX (256 * KIB) /* of what is kept of it */
#define IMPORT_WINDOW_BYTES_MAX (128 * MIB) /* a decompressor's history */

struct import_limits {
    uint64_t bytes;        /* of the input, and of all its layers together, once decompressed */
    uint64_t entries;      /* in all the layers together */
    uint64_t memory_bytes; /* for their names, attributes and maps of holes */
};

#define IMPORT_DEFAULT_LIMITS ((struct import_limits){128 * GIB, 4000000, 1 * GIB})

struct import {
    /* Gives the input's next piece, valid until the next call, and an empty one at its end. */
    struct error *(*read)(void *context, struct span *piece);
    /* If set, is called often. An error from it ends the import. */
    struct error *(*check)(void *context);
    void *context;

    const char *architecture; /* as OCI names it: "amd64", "arm64" */
    const char *reference;    /* which image, where an archive holds several; may be NULL */
    int directory_fd;         /* for the result and for scratch space, all in nameless files */
    struct import_limits limits;
};

struct image_digest {
    char text[64 + 1];
};

struct imported {
    int fd; /* opened with O_TMPFILE */
    struct image_digest digest;
    /* Those of "id", "env", "user", "workdir", "entrypoint" and "cmd" that the image sets. */
    json_t *config;
};

MUST_CHECK struct error *import_image(const struct import *import, struct imported *imported);

void imported_release(struct imported *imported);
#define AUTO_IMPORTED __attribute__((cleanup(imported_release)))

/* OCI's name for a machine that uname calls `machine`. */
const char *import_architecture(const char *machine);

/*
 * The identity of an image file, at a cost that its holes do not add to. It is the SHA-256 of the
 * line "cloche-image-1", the file's size, and then the offset and the bytes of each 4 KiB block
 * that is not all zeros. Numbers take 8 bytes, the least significant first.
 */
MUST_CHECK struct error *import_digest(int fd, struct image_digest *digest);
