#include "api/emulated/bytes.h"
#include "tests/unit/unit.h"

TEST(bytes_leave_in_order_and_storage_stays_in_proportion)
{
    static uint8_t data[1000 * 700];
    unit_pattern(data, sizeof(data), 1);
    AUTO(bytes_clear) struct bytes queue = {0};
    assert_ok(bytes_append(&queue, data, 700));
    for (size_t offset = 700; offset < sizeof(data); offset += 700) {
        assert_ok(bytes_append(&queue, data + offset, 700));
        ck_assert_uint_eq(queue.size, 1400);
        ck_assert_mem_eq(bytes_front(&queue), data + offset - 700, 1400);
        bytes_drop(&queue, 700);
    }
    ck_assert_uint_le(queue.capacity, 4 * 1400);
}
END_TEST
