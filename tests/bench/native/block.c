/* virtio-blk on an overlay, in the page cache. Reads come from the image; writes go to the top. */
#include "devices/block/block.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/virtio_blk.h>

#include "base/io.h"
#include "tests/bench/native/trial.h"

/* Requests from this size on follow each other, and smaller ones fall at random. */
#define SEQUENTIAL_BYTES MIB

struct envelope {
    struct virtio_blk_outhdr header;
    uint8_t status;
};

static struct envelope *envelope_of(const struct trial *trial, size_t index)
{
    return (struct envelope *)trial->headers + index;
}

/* Not in /tmp, which is often no disk. */
static struct error *create_file(int *fd)
{
    const char *directory = getenv("TMPDIR");
    if (!directory)
        directory = "/var/tmp";
    *fd = open(directory, O_TMPFILE | O_RDWR, 0600);
    return *fd < 0 ? error_host(errno, "create a file in %s", directory) : NULL;
}

static struct error *open_disk(struct trial *trial)
{
    const struct row *row = trial->row;
    struct guest *guest = &trial->guest;
    AUTO_CLOSE int image = -1, top = -1;
    TRY(create_file(&image));
    TRY(create_file(&top));
    TRY(write_all(image, trial->source, SOURCE_BYTES));
    trial->near_fd = dup(row->to_guest ? image : top);
    trial->far_fd = dup(trial->near_fd);
    if (trial->far_fd < 0)
        return error_host(errno, "keep a file");

    struct virtio_device *device;
    TRY(overlay_new(guest->loop, image, top, SOURCE_BYTES, &trial->overlay));
    TRY(block_new_overlay(guest->loop, trial->overlay, &device));
    trial->data = guest_allocate(guest, row->depth * row->size);
    trial->headers = guest_allocate(guest, row->depth * sizeof(struct envelope));
    trial->chain_count = row->depth;
    return guest_plug(guest, device);
}

/* Each request of a random batch has its own part of the disk, so no two of them overlap. */
static uint64_t next_position(struct trial *trial, size_t index)
{
    const struct row *row = trial->row;
    if (row->size >= SEQUENTIAL_BYTES)
        return trial->position = (trial->position + row->size) % SOURCE_BYTES;
    uint64_t share = SOURCE_BYTES / row->depth;
    return index * share + align_down((uint64_t)lrand48() % share, row->size);
}

static struct error *prepare(struct trial *trial, bool for_device)
{
    const struct row *row = trial->row;
    for (size_t i = 0; i < row->depth; i++) {
        uint64_t position = next_position(trial, i);
        struct transfer *transfer =
            trial_add_transfer(trial, row->to_guest ? position : LAYER_DATA_OFFSET + position);
        transfer_add_part(transfer, trial->data + i * row->size, row->size);
        if (row->to_guest)
            transfer->content = trial->source + position;
        if (!for_device)
            continue;

        struct envelope *envelope = envelope_of(trial, i);
        *envelope = (struct envelope){
            {row->to_guest ? VIRTIO_BLK_T_IN : VIRTIO_BLK_T_OUT, .sector = position / SECTOR_BYTES},
            VIRTIO_BLK_S_IOERR};
        struct iovec parts[] = {{&envelope->header, sizeof envelope->header},
                                transfer->parts[0],
                                {&envelope->status, 1}};
        guest_offer(&trial->guest, 0, (uint16_t)i, parts, ARRAY_SIZE(parts), row->to_guest ? 1 : 2);
    }
    return NULL;
}

static struct error *collect(struct trial *trial)
{
    for (struct vring_used_elem used; guest_take(&trial->guest, 0, &used);) {
        if (envelope_of(trial, used.id)->status != VIRTIO_BLK_S_OK)
            return error_host(0, "a request has failed");
    }
    return NULL;
}

const struct workload block_workload = {open_disk, prepare, collect};
