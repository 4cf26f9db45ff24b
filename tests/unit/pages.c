#include "tests/unit/pages.h"

#include <errno.h>
#include <sys/mman.h>

#include "base/util.h"

/* The linker's --wrap puts ours in the place of the C library's. */
#define WRAP(result, name, ...)                                                                    \
    result real_##name(__VA_ARGS__) __asm__("__real_" #name);                                      \
    result wrapped_##name(__VA_ARGS__) __asm__("__wrap_" #name);                                   \
    result wrapped_##name(__VA_ARGS__)

static size_t page_size, real_page_size;

WRAP(long, sysconf, int name)
{
    return name == _SC_PAGESIZE ? (long)page_size : real_sysconf(name);
}

void unit_set_page_size(size_t bytes)
{
    page_size = MAX(bytes, real_page_size);
}

__attribute__((constructor)) static void choose_page_size(void)
{
    real_page_size = (size_t)real_sysconf(_SC_PAGESIZE);
    unit_set_page_size(strtoul(getenv("UNIT_PAGE_KIB") ?: "0", NULL, 10) * KIB);
}

static bool is_misaligned(uintptr_t bits)
{
    if (bits % page_size != 0)
        errno = EINVAL;
    return bits % page_size != 0;
}

/* Meson asks for 64-bit offsets, which gives mmap this name. */
WRAP(void *, mmap64, void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
    if (is_misaligned((uintptr_t)address | (uintptr_t)offset))
        return MAP_FAILED;
    return real_mmap64(address, align_up(size, page_size), protection, flags, fd, offset);
}

WRAP(int, madvise, void *address, size_t size, int advice)
{
    return is_misaligned((uintptr_t)address)
               ? -1
               : real_madvise(address, align_up(size, page_size), advice);
}

WRAP(int, mincore, void *address, size_t size, unsigned char *resident)
{
    if (is_misaligned((uintptr_t)address))
        return -1;
    for (size_t i = 0; i < howmany(size, page_size); i++) {
        unsigned char parts[16] = {0};
        if (real_mincore((char *)address + i * page_size, page_size, parts) < 0)
            return -1;
        resident[i] = !is_all_zeros(parts, sizeof parts);
    }
    return 0;
}
