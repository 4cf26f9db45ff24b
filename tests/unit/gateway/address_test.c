#include "gateway/protocol/address.h"

#include "tests/unit/unit.h"

static struct address parsed(const char *text)
{
    struct address address;
    ck_assert_msg(address_parse(text, &address), "%s", text);
    return address;
}

TEST(an_address_has_one_form_as_text_and_in_a_socket)
{
    const char *const forms[][2] = {{"192.0.2.7", "192.0.2.7"},
                                    {"::ffff:c000:207", "192.0.2.7"},
                                    {"2001:DB8:0::7", "2001:db8::7"}};
    for (size_t i = 0; i < ARRAY_SIZE(forms); i++) {
        union socket_address socket = address_to_socket(parsed(forms[i][0]), 443);
        struct address_text text = address_format(address_from_socket(&socket.any));
        ck_assert_str_eq(text.text, forms[i][1]);
        ck_assert_int_eq(socket.any.sa_family, strchr(forms[i][1], ':') ? AF_INET6 : AF_INET);
        ck_assert_uint_eq(ntohs(socket.v4.sin_port), 443);
    }
}

TEST(the_loose_forms_of_inet_aton_are_no_addresses)
{
    const char *const texts[] = {"",           "192.0.2",    "3221225991",  "0xc0.0.2.7",
                                 "192.0.2.07", "192.0.2.7 ", "192.0.2.256", "2001:db8::7%1"};
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
        ck_assert_msg(!address_parse(texts[i], &(struct address){0}), "%s", texts[i]);
}

TEST(a_range_ends_at_its_prefix_also_within_a_byte)
{
    struct range range = {parsed("192.0.2.64"), ADDRESS_MAPPED_BITS + 27};
    ck_assert(!range_holds(range, parsed("192.0.2.63")));
    ck_assert(range_holds(range, parsed("192.0.2.64")));
    ck_assert(range_holds(range, parsed("192.0.2.95")));
    ck_assert(!range_holds(range, parsed("192.0.2.96")));
    ck_assert(range_holds((struct range){parsed("::"), 0}, parsed("2001:db8::7")));
}

TEST(each_reserved_block_has_its_bounds)
{
    const struct {
        const char *before, *first, *last, *after;
        unsigned prefix;
    } blocks[] = {
        {"9.255.255.255", "10.0.0.0", "10.255.255.255", "11.0.0.0", 8},
        {"100.63.255.255", "100.64.0.0", "100.127.255.255", "100.128.0.0", 10},
        {"126.255.255.255", "127.0.0.0", "127.255.255.255", "128.0.0.0", 8},
        {"168.63.129.15", "168.63.129.16", "168.63.129.16", "168.63.129.17", 32},
        {"169.253.255.255", "169.254.0.0", "169.254.255.255", "169.255.0.0", 16},
        {"172.15.255.255", "172.16.0.0", "172.31.255.255", "172.32.0.0", 12},
        {"191.255.255.255", "192.0.0.0", "192.0.0.255", "192.0.1.0", 24},
        {"192.167.255.255", "192.168.0.0", "192.168.255.255", "192.169.0.0", 16},
        {"198.17.255.255", "198.18.0.0", "198.19.255.255", "198.20.0.0", 15},
    };
    for (size_t i = 0; i < ARRAY_SIZE(blocks); i++) {
        unsigned prefix = ADDRESS_MAPPED_BITS + blocks[i].prefix;
        ck_assert_uint_eq(address_reserved_prefix(parsed(blocks[i].before)), 0);
        ck_assert_uint_eq(address_reserved_prefix(parsed(blocks[i].first)), prefix);
        ck_assert_uint_eq(address_reserved_prefix(parsed(blocks[i].last)), prefix);
        ck_assert_uint_eq(address_reserved_prefix(parsed(blocks[i].after)), 0);
    }
}
