#include "devices/block/overlay.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>

#include "base/bitmap.h"
#include "base/io.h"
#include "base/log.h"

/* The sealed layers. A piece's source is its index in `slots`; a layer nobody reads has slot -1. */
struct below {
    struct loop *loop;
    struct layer_map map;
    int *slots;
    size_t depth;
};

struct top {
    struct loop *loop;
    int fd;
    int slot;
};

struct overlay {
    struct loop *loop;
    uint64_t size;
    uint64_t image_size;
    int image_slot;
    struct below below;
    struct top top;
    struct bitmap *changed; /* the sectors that the top decides */
    struct bitmap *zeroed;  /* those of them that are zeros, whatever the file holds */
};

static void below_clear(struct below *below)
{
    while (below->depth > 0)
        loop_remove_file(below->loop, &below->slots[--below->depth]);
    free(TAKE(below->slots));
    layer_map_clear(&below->map);
}

static void top_clear(struct top *top)
{
    fd_close(&top->fd);
    loop_remove_file(top->loop, &top->slot);
}

static struct error *top_open(struct top *top, int fd)
{
    top->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (top->fd < 0)
        return error_host(errno, "keep the disk's top layer");
    return loop_add_file(top->loop, fd, &top->slot);
}

struct error *overlay_new(struct loop *loop, int image_fd, int top_fd, uint64_t size,
                          struct overlay **overlay)
{
    AUTO(overlay_free) struct overlay *new = malloc(sizeof *new);
    if (!new)
        return error_no_memory();
    *new = (struct overlay){loop, size, .image_slot = -1, .below = {loop}, .top = {loop, -1, -1}};

    TRY(error_wrap(file_size(image_fd, &new->image_size), "open the image"));
    if (new->image_size > size || (size | new->image_size) % SECTOR_BYTES != 0)
        return error_input("invalid_drive",
                           "an image of %" PRIu64
                           " bytes is not whole sectors of a disk of %" PRIu64,
                           new->image_size, size);
    TRY(loop_add_file(loop, image_fd, &new->image_slot));
    TRY(top_open(&new->top, top_fd));
    TRY(bitmap_new(size / SECTOR_BYTES, &new->changed));
    TRY(bitmap_new(size / SECTOR_BYTES, &new->zeroed));
    *overlay = TAKE(new);
    return NULL;
}

void overlay_free(struct overlay *overlay)
{
    if (!overlay)
        return;
    loop_remove_file(overlay->loop, &overlay->image_slot);
    below_clear(&overlay->below);
    top_clear(&overlay->top);
    bitmap_free(overlay->changed);
    bitmap_free(overlay->zeroed);
    free(overlay);
}

uint64_t overlay_size(const struct overlay *overlay)
{
    return overlay->size;
}

/* The extent that starts at a changed sector, up to `end` at most. */
static struct layer_extent top_extent(const struct overlay *overlay, uint64_t sector, uint64_t end)
{
    bool zeros = bitmap_test(overlay->zeroed, sector);
    end = bitmap_find(overlay->changed, false, sector, end);
    end = bitmap_find(overlay->zeroed, !zeros, sector, end);
    uint64_t start = sector * SECTOR_BYTES;
    return (struct layer_extent){start, (end - sector) * SECTOR_BYTES,
                                 zeros ? LAYER_ZERO : LAYER_DATA_OFFSET + start};
}

static struct disk_place place_in(const struct layer_extent *extent, int slot, uint64_t position,
                                  uint64_t length)
{
    uint64_t inside = position - extent->start;
    return (struct disk_place){extent->offset == LAYER_ZERO ? -1 : slot, extent->offset + inside,
                               MIN(length, extent->length - inside)};
}

struct disk_place overlay_place_to_read(const struct overlay *overlay, uint64_t position,
                                        uint64_t length)
{
    uint64_t sector = position / SECTOR_BYTES, end = (position + length) / SECTOR_BYTES;
    uint64_t first_changed = bitmap_find(overlay->changed, true, sector, end);
    if (first_changed == sector) {
        struct layer_extent extent = top_extent(overlay, sector, end);
        return place_in(&extent, overlay->top.slot, position, length);
    }
    length = (first_changed - sector) * SECTOR_BYTES;

    const struct layer_piece *piece = layer_map_find(&overlay->below.map, position);
    if (piece && piece->extent.start <= position)
        return place_in(&piece->extent, overlay->below.slots[piece->source], position, length);
    if (piece)
        length = MIN(length, piece->extent.start - position);

    if (position >= overlay->image_size)
        return (struct disk_place){-1, 0, length};
    return (struct disk_place){overlay->image_slot, position,
                               MIN(length, overlay->image_size - position)};
}

struct disk_place overlay_place_to_write(const struct overlay *overlay, uint64_t position,
                                         uint64_t length)
{
    return (struct disk_place){overlay->top.slot, LAYER_DATA_OFFSET + position, length};
}

void overlay_record(struct overlay *overlay, uint64_t position, uint64_t length, bool zeros)
{
    uint64_t sector = position / SECTOR_BYTES, count = length / SECTOR_BYTES;
    bitmap_set(overlay->changed, sector, count);
    if (zeros)
        bitmap_set(overlay->zeroed, sector, count);
    else
        bitmap_clear(overlay->zeroed, sector, count);
}

static struct layer_info describe(const struct overlay *overlay, const struct layer_id *id)
{
    return (struct layer_info){LAYER_DISK, SECTOR_BYTES, overlay->size, *id};
}

struct error *overlay_load(struct overlay *overlay, const int *fds, size_t depth,
                           const struct layer_id *id)
{
    __attribute__((cleanup(below_clear))) struct below below = {overlay->loop};
    struct layer_info top = describe(overlay, id);
    TRY(layer_map_load(fds, depth, &top, &below.map));

    below.slots = reallocarray(NULL, depth + 1, sizeof *below.slots);
    if (!below.slots)
        return error_no_memory();
    while (below.depth < depth)
        below.slots[below.depth++] = -1;
    for (size_t i = 0; i < below.map.count; i++) {
        const struct layer_piece *piece = &below.map.pieces[i];
        if (piece->extent.offset != LAYER_ZERO && below.slots[piece->source] < 0)
            TRY(loop_add_file(overlay->loop, fds[piece->source], &below.slots[piece->source]));
    }

    struct below old = overlay->below;
    overlay->below = below;
    below = old;
    return NULL;
}

static struct error *index_top(const struct overlay *overlay, struct layer_index *index)
{
    uint64_t end = overlay->size / SECTOR_BYTES;
    for (uint64_t sector = 0; (sector = bitmap_find(overlay->changed, true, sector, end)) < end;) {
        struct layer_extent extent = top_extent(overlay, sector, end);
        TRY(layer_index_add(index, extent));
        sector += extent.length / SECTOR_BYTES;
    }
    return NULL;
}

static struct error *push_layer(struct below *below, const struct layer_index *index, int fd)
{
    int *slots = reallocarray(below->slots, below->depth + 1, sizeof *slots);
    if (!slots)
        return error_no_memory();
    below->slots = slots;
    TRY(loop_add_file(below->loop, fd, &slots[below->depth]));

    struct error *error =
        layer_map_cover(&below->map, index->extents, index->count, (int)below->depth, &below->map);
    if (error)
        loop_remove_file(below->loop, &slots[below->depth]);
    else
        below->depth++;
    return error;
}

struct error *overlay_finish_top(struct overlay *overlay, const struct layer_id *id,
                                 const struct layer_id *parent, int read_only_fd, int next_top_fd)
{
    __attribute__((cleanup(top_clear))) struct top next = {overlay->loop, -1, -1};
    TRY(top_open(&next, next_top_fd));

    /* The index lands behind the last written sector, where it does no harm if a later step fails.
     */
    AUTO_LAYER_INDEX struct layer_index index = {0};
    struct layer_info info = describe(overlay, id);
    info.parent = *parent;
    TRY(index_top(overlay, &index));
    TRY(layer_finish(overlay->top.fd, &info, index.extents, index.count, NULL, 0));
    if (index.count > 0)
        TRY(push_layer(&overlay->below, &index, read_only_fd));

    top_clear(&overlay->top);
    overlay->top = (struct top){overlay->loop, TAKE_FD(next.fd), TAKE_FD(next.slot)};
    bitmap_clear_all(overlay->changed);
    bitmap_clear_all(overlay->zeroed);
    log_error(loop_release_removed_files(overlay->loop));
    return NULL;
}
