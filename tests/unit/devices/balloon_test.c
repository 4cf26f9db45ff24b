#include "devices/balloon/balloon.h"
#include "tests/unit/devices/driver.h"

enum {
    INFLATE,
    DEFLATE,
    REPORTING
};

TEST(the_whole_pages_of_a_large_report_are_released_and_no_byte_beside_them)
{
    AUTO(driver_free) struct driver *driver = driver_new();
    struct virtio_device *device;
    assert_ok(balloon_new(driver->loop, &device));
    driver_start(driver, device, 0);
    size_t page = guest_memory_page_size(driver->memory);
    size_t size = 2 * MIB + 2 * page;
    uint8_t *pages = memset(driver_allocate(driver, size), 1, size);

    driver_offer(driver, INFLATE, &(struct driver_buffer){pages, size, true}, 1);
    driver_await(driver, INFLATE);
    driver_offer(driver, REPORTING, &(struct driver_buffer){pages, MIB, true}, 1);
    driver_await(driver, REPORTING);
    ck_assert_ptr_null(memchr(pages, 0, size));

    driver_offer(driver, REPORTING, &(struct driver_buffer){pages + 1, size - 2, true}, 1);
    driver_await(driver, REPORTING);
    ck_assert(pages[page - 1] == 1 && pages[size - page] == 1);
    ck_assert(is_all_zeros(pages + page, 2 * MIB));
    ck_assert(!driver_is_dirty(driver, pages + page));

    const struct bitmap *released = guest_memory_changes(driver->memory)->released;
    uint64_t first = driver_address(driver, pages) / page + 1, end = DRIVER_MEMORY_BYTES / page;
    ck_assert_uint_eq(bitmap_find(released, true, 0, end), first);
    ck_assert_uint_eq(bitmap_find(released, false, first, end), first + 2 * MIB / page);
}
