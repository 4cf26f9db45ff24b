#include "vmm/arch/x86_64/loader.h"

#include <asm/bootparam.h>
#include <asm/e820.h>
#include <asm/processor-flags.h>
#include <elf.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/io.h"
#include "vmm/arch/x86_64/layout.h"

#define PAGE_BYTES 4096
#define SETUP_SECTOR_BYTES 512
#define SETUP_MAGIC 0x53726448 /* "HdrS" */
#define SETUP_VERSION_MIN 0x020c
#define BOOT_FLAG 0xaa55
#define UNKNOWN_LOADER 0xff
#define ENTRY_64_OFFSET 0x200
#define PROGRAM_HEADERS_MAX 64

/*
 * A panic reboots at once, and with "panic_warm" Linux first leaves this mark for the BIOS. That
 * tells a panic from a reboot even in a kernel that has no driver for the panic device. Our
 * devices reach all of memory, so a large guest can spare the 64 MiB that it would clear for
 * "swiotlb". The TSC's watchdog would wake an idle guest twice a second, and kvm-clock needs none.
 */
#define MACHINE_CMDLINE                                                                            \
    "console=ttyS0 reboot=acpi,panic_warm panic=-1 swiotlb=noforce tsc=nowatchdog"
#define WARM_BOOT_MARK_ADDRESS 0x472
#define WARM_BOOT_MARK 0x1234

struct kernel {
    int fd;
    uint64_t file_size;
    uint64_t entry;
    uint64_t end; /* of the memory that it needs until it has read the memory map */
};

static uint64_t low_memory_end(const struct guest_memory *memory)
{
    const struct guest_region *regions;
    guest_memory_regions(memory, &regions);
    return regions[0].size;
}

static struct error *load_part(struct guest_memory *memory, struct kernel *kernel, uint64_t address,
                               uint64_t memory_size, uint64_t offset, uint64_t size)
{
    if (!range_fits(offset, size, kernel->file_size))
        return invalid_kernel("the kernel is truncated at %" PRIu64 " bytes", kernel->file_size);
    if (size > memory_size || address < FIRMWARE_END ||
        !range_fits(address, memory_size, BOOT_MAPPED_BYTES))
        return invalid_kernel(
            "the kernel is to be loaded at %#" PRIx64 ", not between 1 MiB and 1 GiB", address);
    kernel->end = MAX(kernel->end, address + memory_size);
    if (kernel->end > low_memory_end(memory))
        return too_little_memory("the kernel needs", kernel->end);
    return guest_memory_write_from_file(memory, GUEST_ADDRESS(address), kernel->fd, offset, size);
}

static bool is_freestanding(const Elf64_Ehdr *header, const Elf64_Phdr *segments)
{
    bool has_entry = false;
    for (size_t i = 0; i < header->e_phnum; i++) {
        const Elf64_Phdr *segment = &segments[i];
        if (segment->p_type == PT_INTERP || segment->p_type == PT_TLS)
            return false;
        if (segment->p_type == PT_LOAD && header->e_entry - segment->p_paddr < segment->p_filesz)
            has_entry = true;
    }
    return has_entry && header->e_type == ET_EXEC;
}

static struct error *load_elf(struct guest_memory *memory, struct kernel *kernel,
                              const Elf64_Ehdr *header)
{
    Elf64_Phdr segments[PROGRAM_HEADERS_MAX];
    size_t size = header->e_phnum * sizeof segments[0];
    if (header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_machine != EM_X86_64)
        return invalid_kernel("the kernel is an ELF file for another architecture than x86-64");
    if (header->e_phentsize != sizeof segments[0] || size > sizeof segments ||
        !range_fits(header->e_phoff, size, kernel->file_size))
        return invalid_kernel("the kernel's ELF program headers are missing or damaged");
    TRY(read_all_at(kernel->fd, segments, size, header->e_phoff));
    if (!is_freestanding(header, segments))
        return invalid_kernel("the file is an ELF program or library, not a kernel");

    kernel->entry = header->e_entry;
    for (size_t i = 0; i < header->e_phnum; i++) {
        const Elf64_Phdr *segment = &segments[i];
        if (segment->p_type == PT_LOAD)
            TRY(load_part(memory, kernel, segment->p_paddr, segment->p_memsz, segment->p_offset,
                          segment->p_filesz));
    }
    return NULL;
}

static struct error *load_bzimage(struct guest_memory *memory, struct kernel *kernel,
                                  const struct setup_header *setup)
{
    if (setup->version < SETUP_VERSION_MIN || !(setup->xloadflags & XLF_KERNEL_64))
        return invalid_kernel("the bzImage has no 64-bit entry point");
    uint64_t offset =
        ((setup->setup_sects ? setup->setup_sects : 4) + UINT64_C(1)) * SETUP_SECTOR_BYTES;
    /* The size counts paragraphs, and the last one may be cut short. */
    uint64_t size = (uint64_t)setup->syssize * 16;
    if (offset + size - kernel->file_size < 16)
        size = kernel->file_size - offset;
    if (size <= ENTRY_64_OFFSET)
        return invalid_kernel("the bzImage holds no kernel");
    kernel->entry = setup->pref_address + ENTRY_64_OFFSET;
    return load_part(memory, kernel, setup->pref_address, MAX(size, setup->init_size), offset,
                     size);
}

static struct error *load_kernel(struct guest_memory *memory, struct kernel *kernel,
                                 struct setup_header *setup)
{
    union {
        Elf64_Ehdr elf;
        struct boot_params bzimage;
    } start = {0};
    TRY(file_size(kernel->fd, &kernel->file_size));
    TRY(read_all_at(kernel->fd, &start, MIN(sizeof start, kernel->file_size), 0));

    if (memcmp(start.elf.e_ident, ELFMAG, SELFMAG) == 0) {
        *setup = (struct setup_header){
            .boot_flag = BOOT_FLAG,
            .header = SETUP_MAGIC,
            .version = SETUP_VERSION_MIN,
            .initrd_addr_max = INT32_MAX,
        };
        return load_elf(memory, kernel, &start.elf);
    }
    if (start.bzimage.hdr.boot_flag == BOOT_FLAG && start.bzimage.hdr.header == SETUP_MAGIC) {
        *setup = start.bzimage.hdr;
        return load_bzimage(memory, kernel, setup);
    }
    return unknown_kernel(&start, sizeof start, "x86_64", "an ELF vmlinux nor a bzImage");
}

/* As high as the kernel allows, out of its way. */
static struct error *load_initrds(struct guest_memory *memory, const struct boot_files *files,
                                  uint64_t kernel_end, struct setup_header *setup)
{
    uint64_t total;
    TRY(initrds_measure(files, &total));
    uint64_t top = MIN(low_memory_end(memory), setup->initrd_addr_max + UINT64_C(1));
    if (kernel_end + total + PAGE_BYTES > top)
        return too_little_memory("the kernel and the initrd need", kernel_end + total);

    uint64_t address = align_down(top - total, PAGE_BYTES);
    setup->ramdisk_image = total ? (uint32_t)address : 0;
    setup->ramdisk_size = (uint32_t)total;
    return initrds_load(files, memory, GUEST_ADDRESS(address));
}

static void describe_memory(const struct guest_memory *memory, struct boot_params *parameters)
{
    const struct guest_region *regions;
    size_t count = guest_memory_regions(memory, &regions);

    struct boot_e820_entry *entry = parameters->e820_table;
    *entry++ = (struct boot_e820_entry){0, FIRMWARE_START, E820_RAM};
    *entry++ =
        (struct boot_e820_entry){FIRMWARE_START, FIRMWARE_END - FIRMWARE_START, E820_RESERVED};
    *entry++ = (struct boot_e820_entry){FIRMWARE_END, regions[0].size - FIRMWARE_END, E820_RAM};
    for (size_t i = 1; i < count; i++)
        *entry++ = (struct boot_e820_entry){regions[i].address.value, regions[i].size, E820_RAM};
    parameters->e820_entries = (uint8_t)(entry - parameters->e820_table);
}

struct error *loader_load(struct guest_memory *memory, const struct boot_files *files,
                          uint64_t *entry)
{
    struct boot_params parameters = {.acpi_rsdp_addr = ACPI_ADDRESS};
    struct kernel kernel = {.fd = files->kernel};
    TRY(load_kernel(memory, &kernel, &parameters.hdr));
    TRY(load_initrds(memory, files, kernel.end, &parameters.hdr));
    describe_memory(memory, &parameters);

    char cmdline[sizeof MACHINE_CMDLINE + MACHINE_CMDLINE_MAX + 1];
    snprintf(cmdline, sizeof cmdline, MACHINE_CMDLINE " %s", files->cmdline);
    TRY(guest_memory_write(memory, GUEST_ADDRESS(BOOT_CMDLINE_ADDRESS), cmdline,
                           strlen(cmdline) + 1));

    parameters.hdr.type_of_loader = UNKNOWN_LOADER;
    parameters.hdr.cmd_line_ptr = BOOT_CMDLINE_ADDRESS;
    parameters.hdr.setup_data = 0;
    *entry = kernel.entry;
    return guest_memory_write(memory, GUEST_ADDRESS(BOOT_PARAMETERS_ADDRESS), &parameters,
                              sizeof parameters);
}

static struct error *write_page_tables(struct guest_memory *memory)
{
    enum {
        PRESENT_WRITABLE = 0x03,
        LARGE = 0x80,
        ENTRIES = PAGE_BYTES / sizeof(uint64_t)
    };

    uint64_t tables[3][ENTRIES] = {
        {(BOOT_PAGE_TABLES_ADDRESS + PAGE_BYTES) | PRESENT_WRITABLE},
        {(BOOT_PAGE_TABLES_ADDRESS + 2 * PAGE_BYTES) | PRESENT_WRITABLE},
    };
    for (uint64_t i = 0; i < ENTRIES; i++)
        tables[2][i] = i * (BOOT_MAPPED_BYTES / ENTRIES) | LARGE | PRESENT_WRITABLE;
    return guest_memory_write(memory, GUEST_ADDRESS(BOOT_PAGE_TABLES_ADDRESS), tables,
                              sizeof tables);
}

struct error *loader_enter_long_mode(struct guest_memory *memory, uint64_t entry,
                                     struct kvm_regs *registers, struct kvm_sregs *special)
{
    enum {
        EFER_LONG_MODE_ACTIVE = 0x500,
        TYPE_CODE = 0xb,
        TYPE_DATA = 0x3,
        TYPE_BUSY_TSS = 0xb
    };

    /* The protocol asks for flat code at selector 0x10 and flat data at 0x18. */
    const uint64_t descriptors[] = {0, 0, 0x00af9b000000ffff, 0x00cf93000000ffff};
    const struct kvm_segment code = {.selector = 0x10,
                                     .type = TYPE_CODE,
                                     .limit = UINT32_MAX,
                                     .present = 1,
                                     .s = 1,
                                     .g = 1,
                                     .l = 1};
    const struct kvm_segment data = {.selector = 0x18,
                                     .type = TYPE_DATA,
                                     .limit = UINT32_MAX,
                                     .present = 1,
                                     .s = 1,
                                     .g = 1,
                                     .db = 1};
    TRY(guest_memory_write(memory, GUEST_ADDRESS(BOOT_GDT_ADDRESS), descriptors,
                           sizeof descriptors));
    TRY(write_page_tables(memory));

    special->cs = code;
    special->ds = special->es = special->fs = special->gs = special->ss = data;
    special->tr.type = TYPE_BUSY_TSS;
    special->gdt = (struct kvm_dtable){.base = BOOT_GDT_ADDRESS, .limit = sizeof descriptors - 1};
    special->idt = (struct kvm_dtable){0};
    special->cr0 = X86_CR0_PE | X86_CR0_ET | X86_CR0_NE | X86_CR0_PG;
    special->cr3 = BOOT_PAGE_TABLES_ADDRESS;
    special->cr4 = X86_CR4_PAE;
    special->efer = EFER_LONG_MODE_ACTIVE;
    *registers =
        (struct kvm_regs){.rip = entry, .rsi = BOOT_PARAMETERS_ADDRESS, .rflags = X86_EFLAGS_FIXED};
    return NULL;
}

bool loader_reset_follows_panic(const struct guest_memory *memory)
{
    uint16_t mark = 0;
    error_free(
        guest_memory_read(memory, GUEST_ADDRESS(WARM_BOOT_MARK_ADDRESS), &mark, sizeof mark));
    return mark == WARM_BOOT_MARK;
}
