#include "base/io.h"
#include "devices/net/net.h"
#include "tests/unit/devices/driver.h"

enum {
    RECEIVE,
    TRANSMIT,
    FRAME_BYTES = 12 + 1000,
};

static int link_fds[2];
static struct virtio_device *net;

static struct driver *start(struct rate rate)
{
    struct driver *driver = driver_new();
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, link_fds), 0);
    assert_ok(net_new(driver->loop, link_fds[0], &net));
    driver_start(driver, net, 0);
    net_set_rate(net, rate);
    return driver;
}

static void offer_frames(struct driver *driver, unsigned queue, size_t count, size_t size)
{
    uint8_t *frame = driver_allocate(driver, size);
    while (count-- > 0)
        driver_offer(driver, queue, &(struct driver_buffer){frame, size, queue == RECEIVE}, 1);
}

static uint64_t ms_to_await(struct driver *driver, unsigned queue, size_t count)
{
    uint64_t start_us = monotonic_us();
    while (count-- > 0)
        driver_await(driver, queue);
    return (monotonic_us() - start_us) / 1000;
}

/* The bucket holds 100 ms, and the last operation starts before it is paid for. */

TEST(sending_keeps_to_the_rate_of_bytes)
{
    AUTO(driver_free) struct driver *driver = start((struct rate){.bytes_per_s = 100000});
    offer_frames(driver, TRANSMIT, 41, FRAME_BYTES);
    ck_assert_uint_ge(ms_to_await(driver, TRANSMIT, 41), 299);
}

TEST(receiving_keeps_to_the_rate_of_operations)
{
    AUTO(driver_free) struct driver *driver = start((struct rate){.operations_per_s = 100});
    offer_frames(driver, RECEIVE, 41, 70000);
    for (int i = 0; i < 41; i++)
        ck_assert_int_eq(write(link_fds[1], (char[FRAME_BYTES]){0}, FRAME_BYTES), FRAME_BYTES);
    ck_assert_uint_ge(ms_to_await(driver, RECEIVE, 41), 299);
}

TEST(a_debt_holds_up_neither_a_pause_nor_a_new_rate)
{
    AUTO(driver_free) struct driver *driver = start((struct rate){.bytes_per_s = 1});
    offer_frames(driver, TRANSMIT, 2, FRAME_BYTES);
    driver_await(driver, TRANSMIT);
    assert_ok(virtio_mmio_pause(driver->mmio));
    virtio_mmio_resume(driver->mmio);
    driver_run(driver);
    ck_assert(!driver_has_used(driver, TRANSMIT));

    net_set_rate(net, (struct rate){0});
    driver_await(driver, TRANSMIT);
}

TEST(a_device_in_debt_can_be_freed)
{
    struct driver *driver = start((struct rate){.bytes_per_s = 1});
    offer_frames(driver, TRANSMIT, 2, FRAME_BYTES);
    driver_await(driver, TRANSMIT);
    virtio_mmio_free(TAKE(driver->mmio));
    assert_ok(loop_turn(driver->loop, false));
    driver_free(driver);
}
