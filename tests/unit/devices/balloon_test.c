#include "devices/balloon/balloon.h"
#include "tests/unit/devices/driver.h"

enum {
    INFLATE,
    DEFLATE,
    REPORTING
};

TEST(the_whole_pages_of_a_report_are_released_and_no_byte_beside_them)
{
    AUTO(driver_free) struct driver *driver = driver_new();
    struct virtio_device *device;
    assert_ok(balloon_new(driver->loop, &device));
    driver_start(driver, device, 0);
    size_t page = guest_memory_page_size(driver->memory);
    uint8_t *pages = memset(driver_allocate(driver, 4 * page), 1, 4 * page);

    driver_offer(driver, INFLATE, &(struct driver_buffer){pages, 4 * page, true}, 1);
    driver_await(driver, INFLATE);
    ck_assert_ptr_null(memchr(pages, 0, 4 * page));

    driver_offer(driver, REPORTING, &(struct driver_buffer){pages + 1, 4 * page - 2, true}, 1);
    driver_await(driver, REPORTING);
    ck_assert(pages[page - 1] == 1 && pages[3 * page] == 1);
    ck_assert(is_all_zeros(pages + page, 2 * page));
    ck_assert(!driver_is_dirty(driver, pages + page));

    const struct bitmap *released = guest_memory_changes(driver->memory)->released;
    uint64_t first = driver_address(driver, pages) / page, end = DRIVER_MEMORY_BYTES / page;
    ck_assert_uint_eq(bitmap_find(released, true, 0, end), first + 1);
    ck_assert_uint_eq(bitmap_find(released, false, first + 1, end), first + 3);
}
