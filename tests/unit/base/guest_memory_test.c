#include <signal.h>
#include <sys/wait.h>

#include "base/guest_memory.h"
#include "tests/unit/unit.h"

static struct guest_memory *two_regions(void)
{
    const struct guest_region regions[] = {{{0}, 4 * MIB}, {{4 * GIB}, 4 * MIB}};
    struct guest_memory *memory;
    assert_ok(guest_memory_new(regions, 2, &memory));
    return memory;
}

TEST(a_write_marks_exactly_the_pages_that_it_touches)
{
    AUTO(guest_memory_free) struct guest_memory *memory = two_regions();
    const struct bitmap *dirty = guest_memory_changes(memory)->written;
    uint64_t page = guest_memory_page_size(memory), end = 8 * MIB / page;

    char text[4];
    assert_ok(guest_memory_read(memory, GUEST_ADDRESS(0), text, 4));
    ck_assert_uint_eq(bitmap_find(dirty, true, 0, end), end);

    assert_ok(guest_memory_write(memory, GUEST_ADDRESS(4 * GIB + page - 2), "abcd", 4));
    ck_assert_mem_eq(guest_memory_base(memory) + 4 * MIB + page - 2, "abcd", 4);
    ck_assert_uint_eq(bitmap_find(dirty, true, 0, end), end / 2);
    ck_assert_uint_eq(bitmap_find(dirty, false, end / 2, end), end / 2 + 2);
}

TEST(a_page_counts_as_touched_whichever_of_its_bytes_was)
{
    AUTO(guest_memory_free) struct guest_memory *memory = two_regions();
    struct bitmap *touched = guest_memory_changes(memory)->written;
    uint64_t page = guest_memory_page_size(memory), end = 8 * MIB / page;
    ck_assert_uint_eq(page, sysconf(_SC_PAGESIZE));
    guest_memory_base(memory)[4 * page - 1] = guest_memory_base(memory)[8 * MIB - page] = 1;
    guest_memory_add_touched_pages(memory, touched);
    ck_assert_uint_eq(bitmap_find(touched, true, 3, end), 3);
    ck_assert_uint_eq(bitmap_find(touched, true, end - 1, end), end - 1);
}

TEST(ranges_outside_or_across_regions_are_the_guests_error)
{
    AUTO(guest_memory_free) struct guest_memory *memory = two_regions();
    struct iovec span;
    assert_ok(guest_memory_borrow(memory, GUEST_ADDRESS(4 * MIB - 1), 1, &span));

    const uint64_t ranges[][2] = {{4 * MIB - 1, 2},       {GIB, 1},        {4 * GIB - 1, 2},
                                  {4 * GIB + 4 * MIB, 1}, {UINT64_MAX, 2}, {1, UINT64_MAX}};
    for (size_t i = 0; i < ARRAY_SIZE(ranges); i++)
        assert_fails(guest_memory_borrow(memory, GUEST_ADDRESS(ranges[i][0]), ranges[i][1], &span),
                     "outside guest memory");
}

TEST(a_guard_lies_on_either_side_of_the_memory)
{
    AUTO(guest_memory_free) struct guest_memory *memory = two_regions();
    const ptrdiff_t offsets[] = {-1, 8 * MIB};
    for (size_t i = 0; i < ARRAY_SIZE(offsets); i++) {
        pid_t child = fork();
        if (child == 0) {
            signal(SIGSEGV, SIG_DFL);
            _exit(((volatile uint8_t *)guest_memory_base(memory))[offsets[i]]);
        }
        int status;
        ck_assert_int_eq(waitpid(child, &status, 0), child);
        ck_assert(WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV);
    }
}
