#include <libfdt.h>
#include <zlib.h>

#include "tests/unit/unit.h"
#include "vmm/arch/aarch64/device_tree.h"
#include "vmm/arch/aarch64/layout.h"
#include "vmm/arch/arch.h"

struct image {
    uint32_t code[2];
    uint64_t text_offset, image_size, flags, reserved[3];
    char magic[8];
    uint8_t text[100000];
};

static struct guest_memory *memory;
static struct loaded_image loaded;

static struct image new_image(void)
{
    struct image image = {{0, 0x14000000 + 20000}, 0x80000, 10 * MIB + 1, .magic = "ARM\x64"};
    unit_pattern(image.text, sizeof image.text, 1);
    return image;
}

static struct error *load(const void *kernel, size_t size, const int *initrds, size_t count)
{
    guest_memory_free(TAKE(memory));
    assert_ok(guest_memory_new(&(struct guest_region){{RAM_ADDRESS}, 64 * MIB}, 1, &memory));
    AUTO_CLOSE int fd = unit_file(kernel, size);
    return image_load(memory, &(struct boot_files){fd, initrds, count}, &loaded);
}

static const void *at(uint64_t address)
{
    return guest_memory_base(memory) + address - RAM_ADDRESS;
}

static struct iovec gzip(struct image *image)
{
    static uint8_t packed[2 * sizeof *image];
    z_stream zlib = {(uint8_t *)image, sizeof *image, .next_out = packed, sizeof packed};
    ck_assert_int_eq(deflateInit2(&zlib, 6, Z_DEFLATED, MAX_WBITS + 16, 8, 0), Z_OK);
    ck_assert_int_eq(deflate(&zlib, Z_FINISH), Z_STREAM_END);
    deflateEnd(&zlib);
    return (struct iovec){packed, zlib.total_out};
}

TEST(an_image_plain_or_in_gzip_is_loaded_at_its_offset_and_before_the_initrds)
{
    struct image image = new_image();
    int initrds[] = {unit_file("first", 5), unit_file("second", 6)};
    const struct iovec forms[] = {{&image, sizeof image}, gzip(&image)};
    for (size_t i = 0; i < ARRAY_SIZE(forms); i++) {
        assert_ok(load(forms[i].iov_base, forms[i].iov_len, initrds, 2));
        ck_assert_uint_eq(loaded.entry, RAM_ADDRESS + 2 * MIB + 0x80000);
        ck_assert(memcmp(at(loaded.entry), &image, sizeof image) == 0);
        ck_assert_uint_eq(loaded.initrd_start, loaded.entry + 10 * MIB + 64 * KIB);
        ck_assert_uint_eq(loaded.initrd_end, loaded.initrd_start + 16);
        ck_assert_mem_eq(at(loaded.initrd_start), "first\0\0\0second", 14);

        size_t page = guest_memory_page_size(memory), first = (loaded.entry - RAM_ADDRESS) / page;
        ck_assert_uint_eq(
            bitmap_find(guest_memory_changes(memory)->written, false, first, 2 * first),
            first + howmany(sizeof image, page));
    }
}

#define assert_refused(change, message)                                                            \
    do {                                                                                           \
        struct image changed = new_image();                                                        \
        changed.change;                                                                            \
        assert_fails(load(&changed, sizeof changed, NULL, 0), message);                            \
    } while (0)

TEST(what_is_not_a_loadable_image_is_refused_with_the_reason)
{
    struct image image = new_image();
    assert_fails(load("", 0, NULL, 0), "not a kernel");
    assert_fails(load("MZ\0\0zimg", 8, NULL, 0), "zboot");
    assert_fails(load((char[0x210]){[0x202] = 'H', 'd', 'r', 'S'}, 0x210, NULL, 0),
                 "the kernel is for x86_64, and this host is aarch64");
    assert_fails(load(&image, 64, NULL, 0), "truncated");
    assert_fails(load(&image, 80000, NULL, 0), "truncated");
    assert_refused(flags = 1, "big-endian");
    assert_refused(image_size = 0, "claims 0 bytes");
    assert_refused(image_size = UINT64_MAX, "claims");
    assert_refused(text_offset = UINT64_MAX - 3, "claims");
    assert_refused(image_size = 100 * MIB, "the kernel needs more than 102 MiB");

    AUTO_CLOSE int initrd = unit_file(NULL, 0);
    ck_assert_int_eq(ftruncate(initrd, 60 * MIB), 0);
    assert_fails(load(&image, sizeof image, &initrd, 1), "the initrd need more than 72 MiB");
}

TEST(gzip_must_be_whole_and_sound_and_no_longer_than_the_header_says)
{
    struct image image = new_image();
    struct iovec packed = gzip(&image);
    assert_fails(load(packed.iov_base, packed.iov_len - 1, NULL, 0), "truncated");
    ((uint8_t *)packed.iov_base)[packed.iov_len - 6] ^= 1;
    assert_fails(load(packed.iov_base, packed.iov_len, NULL, 0), "damaged");

    image.image_size = sizeof image - 1;
    packed = gzip(&image);
    assert_fails(load(packed.iov_base, packed.iov_len, NULL, 0), "larger than its header says");
    ck_assert(is_all_zeros(at(loaded.entry + image.image_size), 100));
}

static const void *property(const char *path, const char *name, int expected_size)
{
    int size;
    const void *tree = at(DEVICE_TREE_ADDRESS);
    const void *value = fdt_getprop(tree, fdt_path_offset(tree, path), name, &size);
    ck_assert_msg(value && size == expected_size, "%s of %s has the size %d", name, path, size);
    return value;
}

#define assert_cells(path, name, ...)                                                              \
    do {                                                                                           \
        const uint32_t expected[] = {__VA_ARGS__};                                                 \
        const fdt32_t *cells = property(path, name, sizeof expected);                              \
        for (size_t i = 0; i < ARRAY_SIZE(expected); i++)                                          \
            ck_assert_uint_eq(fdt32_ld(&cells[i]), expected[i]);                                   \
    } while (0)

TEST(the_device_tree_describes_the_largest_machine_and_has_a_new_seed_each_time)
{
    static const char start[] = "console=ttyS0 reboot=panic_warm panic=-1 swiotlb=noforce x";
    char cmdline[MACHINE_CMDLINE_MAX + 1] = "";
    memset(cmdline, 'x', MACHINE_CMDLINE_MAX);
    assert_ok(
        guest_memory_new(&(struct guest_region){{RAM_ADDRESS}, MACHINE_MEMORY_MAX}, 1, &memory));
    const struct described_machine machine = {
        MACHINE_VCPUS_MAX, PLACE_COUNT, cmdline, {.initrd_start = 0x41000000, 0x41000010}};
    assert_ok(device_tree_write(memory, &machine));
    ck_assert_int_eq(fdt_check_full(at(DEVICE_TREE_ADDRESS), DEVICE_TREE_BYTES), 0);

    ck_assert_mem_eq(property("/chosen", "bootargs", sizeof start + MACHINE_CMDLINE_MAX - 1), start,
                     strlen(start));
    assert_cells("/chosen", "linux,initrd-end", 0, 0x41000010);
    assert_cells("/memory@40010000", "reg", 0, 0x40010000, 0xf, 0xffff0000);
    assert_cells("/cpus/cpu@10f", "reg", 0x10f);
    assert_cells("/interrupt-controller", "reg", 0, 0x8000000, 0, 0x10000, 0, 0x80a0000, 0,
                 0x400000);
    assert_cells("/timer", "interrupts", 1, 13, 4, 1, 14, 4, 1, 11, 4, 1, 10, 4);
    assert_cells("/rng", "reg", 0, 0x40000000, 0, 16);
    assert_cells("/virtio@a00c000", "interrupts", 0, 14, 1);

    uint8_t seed[56];
    memcpy(seed, property("/chosen", "rng-seed", sizeof seed), sizeof seed);
    assert_ok(device_tree_write(memory, &machine));
    ck_assert_mem_ne(property("/chosen", "rng-seed", sizeof seed), seed, sizeof seed);
}
