/* The same bytes as a guest's DNS query, and as /etc/hosts. */
#include <ctype.h>

#include "gateway/dialler/dns.h"
#include "gateway/dialler/resolver.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/gateway/frames.h"

#define HEADER_BYTES 12
#define RECORD_BYTES 16

void fuzz_set_up(void)
{
}

void fuzz_make_seeds(void)
{
    char longest[HOST_NAME_BYTES + 1] = "";
    for (size_t i = 0; i < HOST_NAME_BYTES; i++)
        longest[i] = i % 64 == 63 ? '.' : 'a';
    const char *const names[] = {"Example.com", "", "a.b.c.d.e.0x", longest};
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        AUTO_BUFFER struct buffer query = {0};
        query_append(&query, names[i], i % 2 ? DNS_TYPE_A : DNS_TYPE_AAAA);
        fuzz_seed(buffer_span(&query));
    }
    AUTO_BUFFER struct buffer hosts = {0};
    for (size_t i = 0; i < RESOLUTION_ADDRESSES_MAX / 2; i++)
        buffer_append_text(&hosts, "2001:db8::7 db # a\n192.0.2.7\tother DB\r\n");
    fuzz_seed(buffer_span(&hosts));
}

/* The name that the allowlist judges has to be the one that was asked for. */
static void check_name(const struct dns_query *query, struct span input)
{
    AUTO_BUFFER struct buffer again = {0};
    query_append(&again, query->name.text, DNS_TYPE_A);
    CHECK(again.size == query->size);
    for (size_t i = HEADER_BYTES; i < again.size - 4; i++)
        CHECK(again.data[i] == tolower(input.data[i]));
}

static void run_query(struct span input)
{
    struct dns_query query, reflected;
    dns_parse(input, &query);
    if (query.kind == DNS_NOT_A_QUERY)
        return;
    CHECK(query.size <= MIN(input.size, DNS_QUERY_BYTES_MAX));
    if (query.kind == DNS_FOR_ADDRESS || query.kind == DNS_FOR_OTHER_RECORDS)
        check_name(&query, input);

    AUTO_BUFFER struct buffer answer = {0};
    bool has_address = query.kind == DNS_FOR_ADDRESS;
    dns_answer(&query, DNS_NO_ERROR, has_address, &answer);
    CHECK(answer.size == query.size + (has_address ? RECORD_BYTES : 0));
    CHECK(memcmp(answer.data, input.data, 2) == 0);
    dns_parse(buffer_span(&answer), &reflected);
    CHECK(reflected.kind == DNS_NOT_A_QUERY);
}

static void run_hosts(struct span input)
{
    AUTO_FREE char *hosts = strndup(input.size ? (const char *)input.data : "", input.size);
    struct resolution resolution = {0};
    CHECK(hosts);
    bool is_there = strcasestr(hosts, "db");
    resolution_from_hosts(hosts, "db", &resolution);
    CHECK(resolution.count <= (is_there ? RESOLUTION_ADDRESSES_MAX : 0));
    for (size_t i = 1; i < resolution.count; i++)
        CHECK(address_is_ipv4(resolution.addresses[i - 1]) ||
              !address_is_ipv4(resolution.addresses[i]));
}

void fuzz_run(struct span input)
{
    run_query(input);
    run_hosts(input);
}
