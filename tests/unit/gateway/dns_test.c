#include "gateway/dialler/dns.h"

#include "tests/unit/gateway/frames.h"
#include "tests/unit/unit.h"

static struct dns_query asked(const char *name, uint8_t type)
{
    AUTO_BUFFER struct buffer message = {0};
    struct dns_query query;
    query_append(&message, name, type);
    dns_parse(buffer_span(&message), &query);
    return query;
}

TEST(an_answer_repeats_the_question_in_its_own_case_and_without_options)
{
    static const char expected[] = "\x12\x34\x81\x80\0\1\0\1\0\0\0\0"
                                   "\2Ex\3ORG\0\0\1\0\1"
                                   "\xc0\x0c\0\1\0\1\0\0\0\5\0\4\xc6\x13\1\2";
    AUTO_BUFFER struct buffer message = {0}, answer = {0};
    struct dns_query query;
    query_append(&message, "Ex.ORG", DNS_TYPE_A);
    message.data[11] = 1;
    buffer_append(&message, "\0\0\x29\4\0\0\0\0\0\0\0", 11);
    dns_parse(buffer_span(&message), &query);
    ck_assert_int_eq(query.kind, DNS_FOR_ADDRESS);
    ck_assert_str_eq(query.name.text, "ex.org");

    dns_answer(&query, DNS_NO_ERROR, 0xc6130102, &answer);
    ck_assert_uint_eq(answer.size, sizeof expected - 1);
    ck_assert_mem_eq(answer.data, expected, answer.size);
}

TEST(other_records_and_names_that_no_host_has_are_told_apart)
{
    ck_assert_int_eq(asked("example.com", DNS_TYPE_AAAA).kind, DNS_FOR_OTHER_RECORDS);
    const char *const odd[] = {"", "a b.example", "*.example.com", "192.0.2.7", "a\n.example"};
    for (size_t i = 0; i < ARRAY_SIZE(odd); i++)
        ck_assert_int_eq(asked(odd[i], DNS_TYPE_A).kind, DNS_ODD_NAME);
}

TEST(one_changed_byte_makes_another_kind_of_message)
{
    const struct {
        size_t offset;
        uint8_t byte;
        unsigned kind;
    } changes[] = {
        {2, 0x81, DNS_NOT_A_QUERY}, {2, 0x29, DNS_MALFORMED},       {5, 0, DNS_MALFORMED},
        {5, 2, DNS_MALFORMED},      {12, 0xc0, DNS_MALFORMED},      {14, '.', DNS_ODD_NAME},
        {14, 0, DNS_ODD_NAME},      {28, 3, DNS_FOR_OTHER_RECORDS},
    };
    for (size_t i = 0; i < ARRAY_SIZE(changes); i++) {
        AUTO_BUFFER struct buffer message = {0};
        struct dns_query query;
        query_append(&message, "example.com", DNS_TYPE_A);
        message.data[changes[i].offset] = changes[i].byte;
        dns_parse(buffer_span(&message), &query);
        ck_assert_msg(query.kind == changes[i].kind, "%zu", i);
    }
}

TEST(a_query_that_is_cut_is_malformed_if_it_has_a_header)
{
    AUTO_BUFFER struct buffer message = {0};
    struct dns_query query;
    query_append(&message, "example.com", DNS_TYPE_A);
    for (size_t size = 0; size < message.size; size++) {
        dns_parse((struct span){message.data, size}, &query);
        ck_assert_int_eq(query.kind, size < 12 ? DNS_NOT_A_QUERY : DNS_MALFORMED);
    }
}

TEST(the_longest_name_fits_and_one_byte_more_does_not)
{
    char name[HOST_NAME_BYTES + 2] = "";
    memset(name, 'a', HOST_NAME_BYTES);
    name[63] = name[127] = name[191] = '.';
    struct dns_query query = asked(name, DNS_TYPE_A);
    ck_assert_str_eq(query.name.text, name);
    ck_assert_uint_eq(query.size, DNS_QUERY_BYTES_MAX);
    name[HOST_NAME_BYTES] = 'a';
    ck_assert_int_eq(asked(name, DNS_TYPE_A).kind, DNS_MALFORMED);
}
