#include "vmm/memory_layers.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/mman.h>

#include "base/io.h"

/* The least power of two such that no more than `budget` data pieces are at least that long. */
static uint64_t mapping_threshold(const struct layer_map *map, size_t budget)
{
    size_t counts[64] = {0};
    for (size_t i = 0; i < map->count; i++) {
        if (map->pieces[i].extent.offset != LAYER_ZERO)
            counts[63 - __builtin_clzll(map->pieces[i].extent.length)]++;
    }
    unsigned magnitude = 63;
    for (size_t total = 0; magnitude > 0 && (total += counts[magnitude - 1]) <= budget;)
        magnitude--;
    return UINT64_C(1) << magnitude;
}

struct error *memory_layers_map(struct guest_memory *memory, const struct layer_map *map,
                                const int *fds, size_t mapping_budget)
{
    uint64_t threshold = mapping_threshold(map, mapping_budget);
    for (size_t i = 0; i < map->count; i++) {
        const struct layer_extent *extent = &map->pieces[i].extent;
        if (extent->offset == LAYER_ZERO)
            continue;
        int fd = fds[map->pieces[i].source];
        uint8_t *target = guest_memory_base(memory) + extent->start;

        /* A layer from a host with smaller pages has extents that this one cannot map. */
        bool aligned =
            (extent->start | extent->length | extent->offset) % guest_memory_page_size(memory) == 0;
        if (extent->length < threshold || !aligned)
            TRY(error_wrap(read_all_at(fd, target, extent->length, extent->offset), "load memory"));
        else if (mmap(target, extent->length, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, fd,
                      (off_t)extent->offset) == MAP_FAILED)
            return error_host(errno, "map a memory layer");
    }
    return NULL;
}

/* Runs of pages on their way to the file, where they follow each other. */
struct batch {
    int fd;
    uint64_t offset, end;
    struct iovec runs[IOV_MAX];
    size_t count;
};

static struct error *batch_flush(struct batch *batch)
{
    for (struct iovec *run = batch->runs; batch->offset < batch->end;) {
        int count = (int)(batch->runs + batch->count - run);
        ssize_t written = TEMP_FAILURE_RETRY(pwritev(batch->fd, run, count, (off_t)batch->offset));
        if (written <= 0)
            return error_host(written < 0 ? errno : EIO, "write memory");
        batch->offset += (uint64_t)written;
        for (size_t left = (size_t)written; left > 0; run += run->iov_len == 0) {
            size_t step = MIN(left, run->iov_len);
            *run = (struct iovec){(char *)run->iov_base + step, run->iov_len - step};
            left -= step;
        }
    }
    batch->count = 0;
    return NULL;
}

static struct error *batch_add(struct batch *batch, uint8_t *page, size_t size)
{
    struct iovec *last = batch->count > 0 ? &batch->runs[batch->count - 1] : NULL;
    if (last && (uint8_t *)last->iov_base + last->iov_len == page) {
        last->iov_len += size;
    } else {
        if (batch->count == ARRAY_SIZE(batch->runs))
            TRY(batch_flush(batch));
        batch->runs[batch->count++] = (struct iovec){page, size};
    }
    batch->end += size;
    return NULL;
}

static bool is_zero(const uint8_t *page, size_t size)
{
    return page[0] == 0 && memcmp(page, page + 1, size - 1) == 0;
}

struct error *memory_layers_write(const struct guest_memory *memory, const struct bitmap *pages,
                                  int fd, struct layer_index *index)
{
    size_t page_size = guest_memory_page_size(memory);
    uint64_t end = guest_memory_size(memory) / page_size;
    struct batch batch = {fd, LAYER_DATA_OFFSET, LAYER_DATA_OFFSET};

    for (uint64_t page = 0; (page = bitmap_find(pages, true, page, end)) < end; page++) {
        struct layer_extent extent = {page * page_size, page_size, LAYER_ZERO};
        uint8_t *bytes = guest_memory_base(memory) + extent.start;
        if (!is_zero(bytes, page_size)) {
            extent.offset = batch.end;
            TRY(batch_add(&batch, bytes, page_size));
        }
        TRY(layer_index_add(index, extent));
    }
    return batch_flush(&batch);
}
