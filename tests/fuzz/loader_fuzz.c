/* The kernel loader: what it accepts starts in loaded memory, and leaves the firmware's range
 * alone. */
#include <asm/bootparam.h>
#include <elf.h>

#include "tests/fuzz/fuzz.h"
#include "vmm/arch/x86_64/layout.h"
#include "vmm/arch/x86_64/loader.h"

#define MEMORY_BYTES (4 * MIB)
#define KERNEL_ADDRESS (2 * MIB)

static struct guest_memory *memory;

static bool is_written(uint64_t start, uint64_t end)
{
    size_t page_size = guest_memory_page_size(memory);
    uint64_t limit = howmany(end, page_size);
    return bitmap_find(guest_memory_changes(memory)->written, true, start / page_size, limit) <
           limit;
}

/* The input is the sizes of two initrds, and then the kernel. */
void fuzz_run(struct span input)
{
    size_t sizes[] = {take_number(&input, 2), take_number(&input, 2)};
    AUTO_CLOSE int first = fuzz_file((struct span){fuzz_pattern(0), sizes[0]});
    AUTO_CLOSE int second = fuzz_file((struct span){fuzz_pattern(1), sizes[1]});
    AUTO_CLOSE int kernel = fuzz_file(input);
    struct boot_files files = {kernel, (int[]){first, second}, 2, "quiet"};
    uint64_t entry;
    page_changes_forget(guest_memory_changes(memory));
    bool loaded = SUCCEEDS(loader_load(memory, &files, &entry), ERROR_INPUT);
    CHECK(!is_written(FIRMWARE_START, FIRMWARE_END));
    if (!loaded)
        return;

    const uint8_t *base = guest_memory_base(memory);
    const struct boot_params *parameters = (const void *)(base + BOOT_PARAMETERS_ADDRESS);
    uint64_t initrd = parameters->hdr.ramdisk_image, size = parameters->hdr.ramdisk_size;
    CHECK(entry >= FIRMWARE_END && entry < MEMORY_BYTES && is_written(entry, entry + 1));
    CHECK(size == align_up(sizes[0], 4) + align_up(sizes[1], 4));
    CHECK(size == 0 || (entry < initrd && initrd + size <= MEMORY_BYTES &&
                        initrd + size - 1 <= parameters->hdr.initrd_addr_max));
    CHECK(memcmp(base + initrd, fuzz_pattern(0), sizes[0]) == 0);
    CHECK(memcmp(base + initrd + align_up(sizes[0], 4), fuzz_pattern(1), sizes[1]) == 0);
    CHECK(parameters->hdr.cmd_line_ptr == BOOT_CMDLINE_ADDRESS && !parameters->hdr.setup_data);

    struct kvm_regs registers;
    CHECK_OK(loader_enter_long_mode(memory, entry, &registers, &(struct kvm_sregs){0}));
    CHECK(registers.rip == entry);
}

void fuzz_set_up(void)
{
    CHECK_OK(guest_memory_new(&(struct guest_region){{0}, MEMORY_BYTES}, 1, &memory));
}

static void seed_kernel(const void *kernel, size_t size)
{
    AUTO_BUFFER struct buffer seed = {0};
    buffer_append(&seed, (uint16_t[]){5001, 300}, 2 * sizeof(uint16_t));
    buffer_append(&seed, kernel, size);
    fuzz_seed(buffer_span(&seed));
}

void fuzz_make_seeds(void)
{
    const struct {
        Elf64_Ehdr header;
        Elf64_Phdr segments[2];
    } elf = {
        {{ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64},
         .e_type = ET_EXEC,
         .e_machine = EM_X86_64,
         .e_entry = KERNEL_ADDRESS,
         .e_phoff = sizeof(Elf64_Ehdr),
         .e_phentsize = sizeof(Elf64_Phdr),
         .e_phnum = 2},
        {{PT_LOAD, .p_paddr = KERNEL_ADDRESS, .p_filesz = 100, .p_memsz = 100},
         {PT_LOAD, .p_offset = 100, .p_paddr = 3 * MIB, .p_filesz = 20, .p_memsz = 8 * KIB}},
    };
    seed_kernel(&elf, sizeof elf);

    struct boot_params bzimage = {.hdr = {.setup_sects = 1,
                                          .syssize = 33,
                                          .boot_flag = 0xaa55,
                                          .version = 0x020f,
                                          .initrd_addr_max = INT32_MAX,
                                          .xloadflags = XLF_KERNEL_64,
                                          .pref_address = KERNEL_ADDRESS,
                                          .init_size = MIB}};
    memcpy(&bzimage.hdr.header, "HdrS", sizeof bzimage.hdr.header);
    seed_kernel(&bzimage, 1024 + 33 * 16);
}
