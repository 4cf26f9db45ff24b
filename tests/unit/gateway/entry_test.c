#include "gateway/protocol/allowlist.h"
#include "tests/unit/unit.h"

TEST(each_form_of_an_entry_is_read)
{
    const struct {
        const char *text;
        unsigned kind;
        const char *host;
        unsigned prefix, first_port, last_port;
        bool udp;
    } cases[] = {
        {"*", ENTRY_ANY, ""},
        {"*:443", ENTRY_ANY, "", 0, 443, 443},
        {"Example.COM.", ENTRY_NAME, "example.com"},
        {"*.Example.com.:22", ENTRY_SUBDOMAINS, "example.com", 0, 22, 22},
        {"_a-1.example:8000-8100/tcp", ENTRY_NAME, "_a-1.example", 0, 8000, 8100},
        {"example.com:*/UDP", ENTRY_NAME, "example.com", 0, 1, 65535, true},
        {"192.0.2.7", ENTRY_RANGE, "192.0.2.7", 128},
        {"192.0.2.0/24:5432", ENTRY_RANGE, "192.0.2.0", 120, 5432, 5432},
        {"0.0.0.0/0:53/udp", ENTRY_RANGE, "0.0.0.0", 96, 53, 53, true},
        {"2001:db8::7", ENTRY_RANGE, "2001:db8::7", 128},
        {"[2001:db8::/32]:443", ENTRY_RANGE, "2001:db8::", 32, 443, 443},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct entry entry;
        assert_ok(entry_parse(cases[i].text, &entry));
        struct address_text first = address_format(entry.range.first);
        ck_assert_uint_eq(entry.kind, cases[i].kind);
        ck_assert_str_eq(entry.kind == ENTRY_RANGE ? first.text : entry.name.text, cases[i].host);
        ck_assert_uint_eq(entry.range.prefix, cases[i].prefix);
        ck_assert_uint_eq(entry.first_port, cases[i].first_port);
        ck_assert_uint_eq(entry.last_port, cases[i].last_port);
        ck_assert_int_eq(entry.udp, cases[i].udp);
    }
}

TEST(a_malformed_entry_is_told_its_fault_or_its_right_form)
{
    const char *const cases[][2] = {
        {"", "an entry is like \"example.com\""},
        {"https://example.com/a?b", "write \"example.com\""},
        {"ssh://git@example.com/a", "write \"example.com:22\""},
        {"example.com/path", "write \"example.com\""},
        {"192.0.2.7/24", "write \"192.0.2.0/24\""},
        {"192.0.2.0/33", "prefix length"},
        {"192.0.2", "neither a host's name nor an address"},
        {"0xc0000207", "neither"},
        {"a..example", "neither"},
        {"0.0.0.0", "no host's address"},
        {"a.example,b.example", "an entry of its own"},
        {"*example.com", "wildcard"},
        {"a.*.example.com", "wildcard"},
        {".example.com", "wildcard"},
        {"b\xc3\xbc.example", "xn--"},
        {"example.com:", "no port"},
        {"example.com:0", "no port"},
        {"example.com:65616", "no port"},
        {"example.com:90-80", "no port"},
        {"example.com/udp", "needs a port"},
        {"[2001:db8::7]443", "not of the form"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        assert_fails(entry_parse(cases[i][0], &(struct entry){0}), cases[i][1]);
}

TEST(the_password_of_a_url_is_not_repeated)
{
    const char *const urls[] = {"https://me:hunter2@example.com/", "https://me:hunter2@/",
                                "https://me:hunter2/x@example.com/"};
    for (size_t i = 0; i < ARRAY_SIZE(urls); i++) {
        AUTO(error_free) struct error *error = entry_parse(urls[i], &(struct entry){0});
        ck_assert_str_eq(error->code, "invalid_field");
        ck_assert_msg(!strstr(error->message, "hunter2"), "%s", error->message);
    }
}

TEST(a_label_has_63_bytes_and_a_name_253)
{
    char text[255];
    struct host_name name;
    memset(text, 'a', sizeof text);
    ck_assert(host_name_parse(text, 63, &name));
    ck_assert(!host_name_parse(text, 64, &name));
    text[63] = text[127] = text[191] = '.';
    ck_assert(host_name_parse(text, 253, &name));
    ck_assert(!host_name_parse(text, 254, &name));
    text[253] = '.';
    ck_assert(host_name_parse(text, 254, &name));
    ck_assert_uint_eq(strlen(name.text), 253);
}

TEST(a_secret_is_for_names_and_without_a_port_for_all_ports)
{
    struct entry entry;
    const char *const too_wide[] = {"*", "*.com", "192.0.2.7", "example.com:443/udp"};
    for (size_t i = 0; i < ARRAY_SIZE(too_wide); i++)
        assert_fails(entry_parse_secret_host(too_wide[i], &entry), "cannot have a secret");

    assert_ok(entry_parse_secret_host("*.example.com", &entry));
    ck_assert(entry_is_secret_host(&entry, "api.example.com", 8443));
    ck_assert(!entry_is_secret_host(&entry, "example.com", 443));
    ck_assert(!entry_is_secret_host(&entry, "", 443));
    assert_ok(entry_parse_secret_host("example.com:8443", &entry));
    ck_assert(entry_is_secret_host(&entry, "example.com", 8443));
    ck_assert(!entry_is_secret_host(&entry, "example.com", 443));
}
