#include <asm/bootparam.h>
#include <elf.h>

#include "tests/unit/unit.h"
#include "vmm/arch/x86_64/layout.h"
#include "vmm/arch/x86_64/loader.h"

struct elf_kernel {
    Elf64_Ehdr header;
    Elf64_Phdr segment;
    char text[8];
};

static const struct elf_kernel elf = {
    .header = {.e_ident = ELFMAG "\2\1\1",
               .e_type = ET_EXEC,
               .e_machine = EM_X86_64,
               .e_entry = 16 * MIB + 2,
               .e_phoff = sizeof(Elf64_Ehdr),
               .e_phentsize = sizeof(Elf64_Phdr),
               .e_phnum = 1},
    .segment = {.p_type = PT_LOAD,
                .p_offset = offsetof(struct elf_kernel, text),
                .p_paddr = 16 * MIB,
                .p_filesz = 8,
                .p_memsz = MIB},
    .text = "kernel!",
};

static struct guest_memory *memory;
static uint64_t entry;

static struct error *load(uint64_t size, const void *kernel, size_t kernel_size, const int *initrds,
                          size_t count)
{
    struct guest_region regions[GUEST_REGIONS_MAX];
    guest_memory_free(TAKE(memory));
    assert_ok(guest_memory_new(regions, arch_memory_regions(size, regions), &memory));
    AUTO_CLOSE int fd = unit_file(kernel, kernel_size);
    return loader_load(memory, &(struct boot_files){fd, initrds, count, "quiet"}, &entry);
}

static const void *at(uint64_t address)
{
    return guest_memory_base(memory) + address;
}

TEST(an_elf_kernel_is_loaded_with_its_initrds_command_line_and_memory_map)
{
    int initrds[] = {unit_file("first", 5), unit_file("second", 6)};
    assert_ok(load(4 * GIB, &elf, sizeof elf, initrds, 2));
    ck_assert_uint_eq(entry, 16 * MIB + 2);
    ck_assert_str_eq(at(16 * MIB), "kernel!");

    const struct boot_params *parameters = at(BOOT_PARAMETERS_ADDRESS);
    ck_assert_uint_eq(parameters->hdr.ramdisk_size, 16);
    ck_assert_uint_eq(parameters->hdr.ramdisk_image, 2 * GIB - 4096);
    ck_assert_mem_eq(at(parameters->hdr.ramdisk_image), "first\0\0\0second", 14);
    ck_assert_str_eq(
        at(parameters->hdr.cmd_line_ptr),
        "console=ttyS0 reboot=acpi,panic_warm panic=-1 swiotlb=noforce tsc=nowatchdog quiet");
    ck_assert_uint_eq(parameters->e820_entries, 4);
    ck_assert_uint_eq(parameters->e820_table[2].addr + parameters->e820_table[2].size, 3 * GIB);
    ck_assert_uint_eq(parameters->e820_table[3].addr, 4 * GIB);
    ck_assert_uint_eq(parameters->e820_table[3].size, GIB);
}

TEST(a_bzimage_is_entered_at_its_64_bit_entry_and_must_be_whole)
{
    struct {
        struct boot_params setup;
        char kernel[1024];
    } image = {
        .setup.hdr = {.setup_sects = 7,
                      .syssize = 64,
                      .boot_flag = 0xaa55,
                      .header = 0x53726448,
                      .version = 0x20f,
                      .xloadflags = XLF_KERNEL_64,
                      .pref_address = 16 * MIB,
                      .init_size = 60 * MIB,
                      .initrd_addr_max = INT32_MAX},
        .kernel = "packed",
    };
    assert_ok(load(128 * MIB, &image, sizeof image, NULL, 0));
    ck_assert_uint_eq(entry, 16 * MIB + 0x200);
    ck_assert_str_eq(at(16 * MIB), "packed");

    assert_fails(load(128 * MIB, &image, sizeof image - 100, NULL, 0), "truncated");
    assert_fails(load(64 * MIB, &image, sizeof image, NULL, 0), "needs more than 76 MiB");
    image.setup.hdr.xloadflags = 0;
    assert_fails(load(128 * MIB, &image, sizeof image, NULL, 0), "no 64-bit entry");
}

#define assert_refused(change, message)                                                            \
    do {                                                                                           \
        struct elf_kernel kernel = elf;                                                            \
        kernel.change;                                                                             \
        assert_fails(load(64 * MIB, &kernel, sizeof kernel, NULL, 0), message);                    \
    } while (0)

TEST(what_is_not_a_loadable_kernel_is_refused_with_the_reason)
{
    assert_fails(load(64 * MIB, "", 0, NULL, 0), "not a kernel");
    assert_fails(load(64 * MIB, "#!/bin/sh\n", 10, NULL, 0), "not a kernel");
    assert_fails(load(64 * MIB, (char[64]){[56] = 'A', 'R', 'M', 0x64}, 64, NULL, 0),
                 "the kernel is for aarch64, and this host is x86_64");
    assert_fails(load(64 * MIB, &elf, sizeof elf - 1, NULL, 0), "truncated");
    assert_refused(header.e_machine = EM_AARCH64, "another architecture");
    assert_refused(header.e_type = ET_DYN, "program or library");
    assert_refused(header.e_entry = 0, "program or library");
    assert_refused(header.e_phnum = 1000, "program headers");
    assert_refused(header.e_phoff = UINT64_MAX, "program headers");
    assert_refused(segment.p_offset = UINT64_MAX, "truncated");
    assert_refused(segment.p_memsz = UINT64_MAX, "not between 1 MiB and 1 GiB");
    assert_refused(segment.p_memsz = 100 * MIB, "needs more than 116 MiB");
}

TEST(an_initrd_that_does_not_fit_is_refused)
{
    AUTO_CLOSE int initrd = unit_file(NULL, 0);
    ck_assert_int_eq(ftruncate(initrd, 50 * MIB), 0);
    assert_fails(load(64 * MIB, &elf, sizeof elf, &initrd, 1), "the initrd need more than 67 MiB");
}
