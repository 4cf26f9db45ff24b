/*
 * A scratch file that holds the content of files until it is known which of them stay, and where
 * they go. It stores whole blocks, and none that is all zeros.
 */
#pragma once

#include "rootfs/import/stream.h"

/* Blocks that are neighbours both in their file and in the spool. */
struct run {
    uint32_t file_block, count;
    uint64_t spool_block;
};

#define CONTENT_BYTES_MAX ((uint64_t)UINT32_MAX * BLOCK_BYTES)

struct content {
    uint64_t size;
    size_t first_run, run_count;
};

struct spool;

MUST_CHECK struct error *spool_new(const struct import *import, struct spool **spool);
void spool_free(struct spool *spool);

/* Files are written one at a time, from front to back, and then finished. */
MUST_CHECK struct error *spool_write(struct spool *spool, uint64_t offset, struct span bytes);
MUST_CHECK struct error *spool_finish(struct spool *spool, uint64_t size, struct content *content);

size_t spool_memory_bytes(const struct spool *spool);
struct run spool_run(const struct spool *spool, const struct content *content, size_t index);

MUST_CHECK struct error *spool_open(const struct spool *spool, const struct content *content,
                                    struct stream *stream);

/* Copies blocks to `to_block` of the file `to`. Afterwards the spool may no longer have them. */
MUST_CHECK struct error *spool_move(struct spool *spool, uint64_t spool_block, uint64_t count,
                                    int to, uint64_t to_block);
