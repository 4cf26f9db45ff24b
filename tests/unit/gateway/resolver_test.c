#include "gateway/dialler/resolver.h"

#include <stdio.h>

#include "gateway/protocol/allowlist.h"
#include "tests/unit/gateway/servers.h"
#include "tests/unit/unit.h"

static const char *listed(const struct resolution *resolution)
{
    static char text[1024];
    int length = 0;
    text[0] = '\0';
    for (size_t i = 0; i < resolution->count; i++)
        length += snprintf(text + length, sizeof text - length, "%s ",
                           address_format(resolution->addresses[i]).text);
    return text;
}

static const char *in_hosts(const char *hosts, const char *name)
{
    AUTO_FREE char *copy = strdup(hosts);
    struct resolution resolution = {0};
    resolution_from_hosts(copy, name, &resolution);
    return listed(&resolution);
}

TEST(hosts_gives_every_address_of_a_name_or_alias_with_ipv4_first)
{
    const char *hosts = "# 192.0.2.1 db\n"
                        "2001:db8::2 db\n"
                        "\n"
                        " 192.0.2.3\tdb.example.com  DB\r\n"
                        "192.0.2.4 other # db\n"
                        "nonsense db\n"
                        "192.0.2.5 db";
    ck_assert_str_eq(in_hosts(hosts, "db"), "192.0.2.3 192.0.2.5 2001:db8::2 ");
    ck_assert_str_eq(in_hosts(hosts, "example.com"), "");
    ck_assert_str_eq(in_hosts(hosts, "192.0.2.4"), "");
}

TEST(past_the_limit_an_address_of_ipv6_gives_way_to_one_of_ipv4)
{
    struct resolution resolution = {0};
    for (int i = 0; i <= RESOLUTION_ADDRESSES_MAX; i++)
        resolution_from_hosts((char[]){"2001:db8::1 db"}, "db", &resolution);
    resolution_from_hosts((char[]){"192.0.2.1 db"}, "db", &resolution);
    ck_assert_uint_eq(resolution.count, RESOLUTION_ADDRESSES_MAX);
    ck_assert(address_is_ipv4(resolution.addresses[0]));
}

static void keep(void *context, const struct resolution *resolution)
{
    *(struct resolution *)context = *resolution;
}

static struct resolution look_up(const char *name)
{
    AUTO(resolver_free) struct resolver *resolver = NULL;
    struct resolution result = {0};
    servers_start();
    assert_ok(resolver_new(&resolver));
    assert_ok(resolver_set_server(resolver, servers.resolver));
    resolver_look_up(resolver, name, keep, &result);
    while (!result.count && !result.problem) {
        struct pollfd sockets[RESOLVER_SOCKETS_MAX];
        servers_answer();
        int timeout_ms = resolver_watch(resolver, sockets);
        ck_assert_int_ge(poll(sockets, RESOLVER_SOCKETS_MAX, timeout_ms), 0);
        resolver_serve(resolver, sockets);
    }
    return result;
}

TEST(the_hosts_alias_takes_no_query)
{
    struct resolution result = look_up(HOST_ALIAS);
    ck_assert_str_eq(listed(&result), "127.0.0.1 ::1 ");
    ck_assert_str_eq(servers.asked, "");
}

TEST(search_domains_apply_only_to_a_name_without_a_dot)
{
    const char *const options[] = {"ndots:1", "ndots:5"};
    setenv("LOCALDOMAIN", "corp.example", true);
    for (size_t i = 0; i < ARRAY_SIZE(options); i++) {
        setenv("RES_OPTIONS", options[i], true);
        struct resolution result = look_up("www.example.com");
        ck_assert_str_eq(listed(&result), SERVED_ADDRESS " ");
        ck_assert_str_eq(servers.asked, "www.example.com ");

        ck_assert(look_up("missing.example.com").no_such_name);
        ck_assert_str_eq(servers.asked, "missing.example.com ");

        ck_assert_uint_eq(look_up("www").count, 1);
        ck_assert_str_eq(servers.asked, "www.corp.example ");
    }
}
