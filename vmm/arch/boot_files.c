#include "vmm/arch/boot_files.h"

#include <elf.h>
#include <inttypes.h>

#include "base/io.h"

#define INITRD_ALIGNMENT 4

struct error *too_little_memory(const char *what, uint64_t needed)
{
    return error_input("memory_too_small", "%s more than %" PRIu64 " MiB of memory", what,
                       needed / MIB);
}

static const char *architecture_of(const uint8_t *start, size_t size)
{
    static const struct {
        size_t offset;
        char magic[4];
        const char *architecture;
    } marks[] = {
        {0x38, "ARM\x64", "aarch64"},
        {0x202, "HdrS", "x86_64"},
        {offsetof(Elf64_Ehdr, e_type), {ET_EXEC, 0, (char)EM_AARCH64, 0}, "aarch64"},
        {offsetof(Elf64_Ehdr, e_type), {ET_EXEC, 0, EM_X86_64, 0}, "x86_64"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(marks); i++) {
        if (range_fits(marks[i].offset, sizeof marks[i].magic, size) &&
            memcmp(start + marks[i].offset, marks[i].magic, sizeof marks[i].magic) == 0)
            return marks[i].architecture;
    }
    return NULL;
}

struct error *unknown_kernel(const void *start, size_t size, const char *host, const char *formats)
{
    const char *architecture = architecture_of(start, size);
    if (architecture && strcmp(architecture, host) != 0)
        return invalid_kernel("the kernel is for %s, and this host is %s", architecture, host);
    return invalid_kernel("the file is not a kernel: it is neither %s", formats);
}

static struct error *measure(int fd, uint64_t *size)
{
    TRY(file_size(fd, size));
    return *size > GIB ? error_input("invalid_initrd", "the initrd is larger than 1 GiB") : NULL;
}

struct error *initrds_measure(const struct boot_files *files, uint64_t *size)
{
    *size = 0;
    for (size_t i = 0; i < files->initrd_count; i++) {
        uint64_t own;
        TRY(measure(files->initrds[i], &own));
        *size += align_up(own, INITRD_ALIGNMENT);
    }
    return NULL;
}

struct error *initrds_load(const struct boot_files *files, struct guest_memory *memory,
                           struct guest_address address)
{
    for (size_t i = 0; i < files->initrd_count; i++) {
        uint64_t size;
        TRY(measure(files->initrds[i], &size));
        TRY(guest_memory_write_from_file(memory, address, files->initrds[i], 0, size));
        address.value += align_up(size, INITRD_ALIGNMENT);
    }
    return NULL;
}
