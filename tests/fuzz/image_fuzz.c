/* arm64's kernel loader: what it accepts lies in order above the device tree, and inside memory. */
#include <zlib.h>

#include "tests/fuzz/fuzz.h"
#include "vmm/arch/aarch64/image.h"
#include "vmm/arch/aarch64/layout.h"

#define MEMORY_BYTES (4 * MIB)

static struct guest_memory *memory;

/* The input is the size of an initrd, and then the kernel. */
void fuzz_run(struct span input)
{
    size_t size = take_number(&input, 2), page_size = guest_memory_page_size(memory);
    AUTO_CLOSE int initrd = fuzz_file((struct span){fuzz_pattern(0), size});
    AUTO_CLOSE int kernel = fuzz_file(input);
    struct loaded_image image;
    page_changes_forget(guest_memory_changes(memory));
    bool loaded =
        SUCCEEDS(image_load(memory, &(struct boot_files){kernel, &initrd, 1}, &image), ERROR_INPUT);
    uint64_t below_kernel = (KERNEL_BASE_ADDRESS - RAM_ADDRESS) / page_size;
    CHECK(bitmap_find(guest_memory_changes(memory)->written, true, 0, below_kernel) ==
          below_kernel);
    if (!loaded)
        return;

    const uint8_t *base = guest_memory_base(memory);
    CHECK(image.entry >= KERNEL_BASE_ADDRESS && image.entry < image.initrd_start);
    CHECK(image.initrd_end == image.initrd_start + align_up(size, 4));
    CHECK(image.initrd_end <= RAM_ADDRESS + MEMORY_BYTES);
    CHECK(memcmp(base + (image.entry - RAM_ADDRESS) + 0x38, "ARM\x64", 4) == 0);
    CHECK(memcmp(base + (image.initrd_start - RAM_ADDRESS), fuzz_pattern(0), size) == 0);
}

void fuzz_set_up(void)
{
    CHECK_OK(guest_memory_new(&(struct guest_region){{RAM_ADDRESS}, MEMORY_BYTES}, 1, &memory));
}

void fuzz_make_seeds(void)
{
    struct __attribute__((packed)) {
        uint16_t initrd_size;
        uint64_t image[160];
    } plain = {5001, {UINT64_C(0x14000020) << 32, 0, MIB, [7] = 0x644d5241}};
    fuzz_seed((struct span){(const uint8_t *)&plain, sizeof plain});

    /* Stored and compressed: only in the first can a mutation reach the header. */
    for (int level = 0; level < 2; level++) {
        uint8_t packed[2 * sizeof plain] = {100};
        z_stream zlib = {(uint8_t *)&plain + 2, sizeof plain.image, .next_out = packed + 2,
                         sizeof packed - 2};
        CHECK(deflateInit2(&zlib, level, Z_DEFLATED, MAX_WBITS + 16, 8, 0) == Z_OK);
        CHECK(deflate(&zlib, Z_FINISH) == Z_STREAM_END && deflateEnd(&zlib) == Z_OK);
        fuzz_seed((struct span){packed, 2 + zlib.total_out});
    }
}
