#include "tests/unit/gateway/servers.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <sys/syscall.h>

#include "base/text.h"
#include "gateway/dialler/dns.h"
#include "tests/unit/gateway/offline.h"
#include "tests/unit/unit.h"

struct servers servers;

static void remember(char list[static sizeof servers.asked], const char *text)
{
    size_t length = strlen(list);
    ck_assert_int_gt(snprintf(list + length, sizeof servers.asked - length, "%s ", text), 0);
}

static union socket_address address_of(int fd)
{
    union socket_address address = {0};
    ck_assert_int_eq(getsockname(fd, &address.any, &(socklen_t){sizeof address}), 0);
    return address;
}

static void describe(const struct sockaddr *address, char *text, size_t size)
{
    ck_assert_int_gt(snprintf(text, size, "%s:%u",
                              address_format(address_from_socket(address)).text,
                              ntohs(((const struct sockaddr_in *)address)->sin_port)),
                     0);
}

static int connect_to_own(int fd, const struct sockaddr *address)
{
    if (address->sa_family == AF_UNSPEC)
        return (int)syscall(SYS_connect, fd, address, sizeof *address);
    char text[64];
    int type = 0, server = servers.names;
    describe(address, text, sizeof text);
    if (!text_equal(text, servers.resolver)) {
        remember(servers.dialled, text);
        ck_assert_int_eq(getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type}), 0);
        server = type == SOCK_STREAM ? servers.listener : servers.datagrams;
    }
    union socket_address own = address_of(server);
    return (int)syscall(SYS_connect, fd, &own, sizeof own.v4);
}

static int bound(int type)
{
    int fd = socket(AF_INET, type, 0);
    union socket_address any_port = address_to_socket(address_from_ipv4(INADDR_LOOPBACK), 0);
    ck_assert_int_eq(bind(fd, &any_port.any, sizeof any_port.v4), 0);
    return fd;
}

void servers_start(void)
{
    servers = (struct servers){bound(SOCK_DGRAM), bound(SOCK_STREAM), bound(SOCK_DGRAM)};
    ck_assert_int_eq(listen(servers.listener, 16), 0);
    union socket_address names = address_of(servers.names);
    describe(&names.any, servers.resolver, sizeof servers.resolver);
    offline_connect = connect_to_own;
}

void servers_answer(void)
{
    uint8_t bytes[512];
    struct sockaddr_in asker;
    struct iovec part = {bytes, sizeof bytes};
    struct msghdr message = {&asker, sizeof asker, &part, 1};
    for (ssize_t size; (size = recvmsg(servers.names, &message, MSG_DONTWAIT)) > 0;) {
        AUTO_BUFFER struct buffer answer = {0};
        struct dns_query query;
        dns_parse((struct span){bytes, (size_t)size}, &query);
        bool exists = text_after(query.name.text, "www"), is_a = query.kind == DNS_FOR_ADDRESS;
        if (is_a)
            remember(servers.asked, query.name.text);
        dns_answer(&query, exists ? DNS_NO_ERROR : DNS_NO_SUCH_NAME,
                   exists && is_a ? ntohl(inet_addr(SERVED_ADDRESS)) : 0, &answer);
        struct msghdr reply = {&asker, sizeof asker, &(struct iovec){answer.data, answer.size}, 1};
        ck_assert_int_eq(sendmsg(servers.names, &reply, 0), (ssize_t)answer.size);
    }
}
