#include "base/checksum.h"

#include <arpa/inet.h>

#include "tests/unit/unit.h"

static uint16_t sum_word_by_word(const uint8_t *bytes, size_t size)
{
    uint32_t sum = 0;
    for (size_t i = 0; i < size; i++) {
        sum += i % 2 ? bytes[i] : bytes[i] << 8;
        sum = (sum & 0xffff) + (sum >> 16);
    }
    return htons((uint16_t)~sum);
}

TEST(the_example_of_rfc_1071_has_its_sum)
{
    const uint8_t bytes[] = {0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7};
    ck_assert_uint_eq(ntohs(checksum_of((struct span){bytes, sizeof bytes})), 0xffff - 0xddf2);
}

TEST(the_sum_is_right_at_every_size_and_alignment_and_with_many_carries)
{
    static uint8_t bytes[UINT16_MAX];
    unit_pattern(bytes, 100, 1);
    for (size_t start = 0; start < 8; start++)
        for (size_t size = 0; size < 70; size++)
            ck_assert_uint_eq(checksum_of((struct span){bytes + start, size}),
                              sum_word_by_word(bytes + start, size));
    memset(bytes, 0xff, sizeof bytes);
    ck_assert_uint_eq(checksum_of((struct span){bytes, sizeof bytes}),
                      sum_word_by_word(bytes, sizeof bytes));
}

TEST(a_transports_sum_covers_the_pseudo_header)
{
    uint8_t bytes[12 + 301] = {192, 0,   2, 1,           203,       0,
                               113, 250, 0, IPPROTO_UDP, 301 / 256, 301 % 256};
    unit_pattern(bytes + 12, 301, 1);
    ck_assert_uint_eq(checksum_of_transport(inet_addr("192.0.2.1"), inet_addr("203.0.113.250"),
                                            IPPROTO_UDP, (struct span){bytes + 12, 301}),
                      sum_word_by_word(bytes, sizeof bytes));
}
