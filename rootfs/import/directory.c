/*
 * libext2fs adds entries one by one, searching the directory each time, and makes no index. So the
 * blocks are laid out here, after the kernel's Documentation/filesystems/ext4/directory.rst.
 */
#include "rootfs/import/directory.h"

#define LEAF_BYTES (BLOCK_BYTES - sizeof(struct ext2_dir_entry_tail))
#define DOT_BYTES EXT2_DIR_REC_LEN(1)

/* An index hides behind what looks like ordinary entries: the two dots, or one that is empty. */
#define ROOT_INDEX_OFFSET (2 * DOT_BYTES + sizeof(struct ext2_dx_root_info))
#define NODE_INDEX_OFFSET EXT2_DIR_REC_LEN(0)
#define INDEX_SLOTS(offset)                                                                        \
    ((BLOCK_BYTES - (offset) - sizeof(struct ext2_dx_tail)) / sizeof(struct ext2_dx_entry))
#define ROOT_SLOTS INDEX_SLOTS(ROOT_INDEX_OFFSET)
#define NODE_SLOTS INDEX_SLOTS(NODE_INDEX_OFFSET)

#define HASH_CONTINUES 1 /* the block before ends with the same hash */

struct record {
    const char *name;
    const struct node *node;
    ext2_dirhash_t hash;
};

static size_t record_bytes(const char *name)
{
    return EXT2_DIR_REC_LEN(strlen(name));
}

static size_t listing_bytes(const struct buffer *entries)
{
    size_t bytes = 2 * DOT_BYTES;
    for (size_t i = 0; i < entries->size / sizeof(struct child *); i++)
        bytes += record_bytes(((struct child **)entries->data)[i]->name);
    return bytes;
}

uint64_t directory_blocks_at_most(const struct buffer *entries)
{
    size_t bytes = listing_bytes(entries);
    size_t leaves = howmany(bytes, LEAF_BYTES - EXT2_DIR_REC_LEN(EXT2_NAME_LEN));
    return bytes <= LEAF_BYTES ? 1 : 1 + leaves + howmany(leaves, NODE_SLOTS);
}

static int file_type(const struct node *node)
{
    static const uint8_t types[] = {
        [S_IFREG >> 12] = EXT2_FT_REG_FILE, [S_IFDIR >> 12] = EXT2_FT_DIR,
        [S_IFCHR >> 12] = EXT2_FT_CHRDEV,   [S_IFBLK >> 12] = EXT2_FT_BLKDEV,
        [S_IFIFO >> 12] = EXT2_FT_FIFO,     [S_IFLNK >> 12] = EXT2_FT_SYMLINK,
    };
    return types[node->attributes.mode >> 12];
}

/* Writes as many records as fit in `room`, with the last stretched to fill it. */
static size_t pack(uint8_t *block, size_t room, const struct record *records, size_t count)
{
    size_t packed = 0, used = 0;
    struct ext2_dir_entry_2 *last = (void *)block;
    for (; packed < count && used + record_bytes(records[packed].name) <= room; packed++) {
        const struct record *record = &records[packed];
        last = (void *)(block + used);
        last->inode = record->node->inode;
        last->rec_len = (uint16_t)record_bytes(record->name);
        last->name_len = (uint8_t)strlen(record->name);
        last->file_type = (uint8_t)file_type(record->node);
        memcpy(last->name, record->name, last->name_len);
        used += last->rec_len;
    }
    last->rec_len += (uint16_t)(room - used);
    return packed;
}

static uint8_t *add_block(struct buffer *blocks)
{
    uint8_t *block = memset(blocks->data + blocks->size, 0, BLOCK_BYTES);
    blocks->size += BLOCK_BYTES;
    return block;
}

static size_t add_leaf(ext2_filsys system, struct buffer *blocks, const struct record *records,
                       size_t count)
{
    uint8_t *block = add_block(blocks);
    ext2fs_initialize_dirent_tail(system, EXT2_DIRENT_TAIL(block, BLOCK_BYTES));
    return pack(block, LEAF_BYTES, records, count);
}

/* The first slot's hash is implied, and its place holds the counts. */
static void write_index(uint8_t *block, size_t offset, const struct ext2_dx_entry *slots,
                        size_t count)
{
    struct ext2_dx_countlimit counts = {INDEX_SLOTS(offset), (uint16_t)count};
    memcpy(block + offset, slots, count * sizeof *slots);
    memcpy(block + offset, &counts, sizeof counts);
}

/* Puts a level of index blocks over the slots, which then lead to those. Returns their count. */
static size_t add_level(struct buffer *blocks, struct ext2_dx_entry *slots, size_t count)
{
    size_t nodes = 0;
    for (size_t first = 0; first < count; first += NODE_SLOTS) {
        struct ext2_dx_entry slot = {slots[first].hash, (uint32_t)(blocks->size / BLOCK_BYTES)};
        uint8_t *block = add_block(blocks);
        pack(block, BLOCK_BYTES, NULL, 0);
        write_index(block, NODE_INDEX_OFFSET, slots + first, MIN(NODE_SLOTS, count - first));
        slots[nodes++] = slot;
    }
    return nodes;
}

static int compare_hashes(const void *first, const void *second)
{
    const struct record *a = first, *b = second;
    return a->hash != b->hash ? (a->hash > b->hash) - (a->hash < b->hash)
                              : strcmp(a->name, b->name);
}

/* The first two records are the dots. */
static struct error *format_indexed(ext2_filsys system, struct record *records, size_t count,
                                    struct buffer *blocks)
{
    AUTO_FREE struct ext2_dx_entry *slots = calloc(count, sizeof *slots);
    if (!slots)
        return error_no_memory();
    for (size_t i = 2; i < count; i++)
        ext2fs_dirhash(EXT2_HASH_HALF_MD4_UNSIGNED, records[i].name, (int)strlen(records[i].name),
                       system->super->s_hash_seed, &records[i].hash, NULL);
    qsort(records + 2, count - 2, sizeof *records, compare_hashes);

    uint8_t *root = add_block(blocks);
    size_t slot_count = 0;
    for (size_t i = 2; i < count; i += add_leaf(system, blocks, records + i, count - i)) {
        uint32_t continues = records[i].hash == records[i - 1].hash ? HASH_CONTINUES : 0;
        slots[slot_count++] = (struct ext2_dx_entry){records[i].hash | continues,
                                                     (uint32_t)(blocks->size / BLOCK_BYTES)};
    }
    struct ext2_dx_root_info info = {.hash_version = EXT2_HASH_HALF_MD4,
                                     .info_length = sizeof info,
                                     .indirect_levels = slot_count > ROOT_SLOTS};
    if (info.indirect_levels)
        slot_count = add_level(blocks, slots, slot_count);
    if (slot_count > ROOT_SLOTS)
        return too_large("a directory has more entries than ext4 can index");
    pack(root, BLOCK_BYTES, records, 2);
    memcpy(root + 2 * DOT_BYTES, &info, sizeof info);
    write_index(root, ROOT_INDEX_OFFSET, slots, slot_count);
    return NULL;
}

struct error *directory_format(ext2_filsys system, const struct node *directory,
                               struct buffer *blocks)
{
    AUTO_BUFFER struct buffer entries = {0};
    TRY(tree_list(directory, &entries));
    size_t count = 2 + entries.size / sizeof(struct child *);
    AUTO_FREE struct record *records = calloc(count, sizeof *records);
    blocks->size = 0;
    if (!records || !buffer_reserve(blocks, directory_blocks_at_most(&entries) * BLOCK_BYTES))
        return error_no_memory();

    records[0] = (struct record){".", directory};
    records[1] = (struct record){"..", directory->parent};
    for (size_t i = 2; i < count; i++) {
        const struct child *entry = ((struct child **)entries.data)[i - 2];
        records[i] = (struct record){entry->name, entry->node};
    }
    if (listing_bytes(&entries) > LEAF_BYTES)
        return format_indexed(system, records, count, blocks);
    add_leaf(system, blocks, records, count);
    return NULL;
}
