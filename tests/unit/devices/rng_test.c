#include "devices/rng/rng.h"
#include "tests/unit/devices/driver.h"

TEST(each_request_gets_other_bytes_and_a_read_only_one_stops_the_device)
{
    AUTO(driver_free) struct driver *driver = driver_new();
    struct virtio_device *device;
    assert_ok(rng_new(driver->loop, &device));
    driver_start(driver, device, 0);

    uint8_t *first = driver_allocate(driver, 64), *second = driver_allocate(driver, MIB);
    driver_offer(driver, 0, &(struct driver_buffer){first, 64, true}, 1);
    driver_offer(driver, 0, &(struct driver_buffer){second, MIB, true}, 1);
    ck_assert_uint_eq(driver_await(driver, 0).len, 64);
    ck_assert_uint_eq(driver_await(driver, 0).len, 4096);
    ck_assert_mem_ne(first, second, 64);
    ck_assert_mem_ne(first, (uint8_t[64]){0}, 64);

    driver_offer(driver, 0, &(struct driver_buffer){first, 64}, 1);
    ck_assert(driver_device_failed(driver));
}
