#include "gateway/dialler/resolver.h"

#include <ares.h>
#include <arpa/nameser.h>
#include <fcntl.h>
#include <stdio.h>
#include <strings.h>

#include "base/io.h"
#include "base/text.h"
#include "gateway/protocol/allowlist.h"

#define HOSTS_BYTES_MAX (16 * MIB)

/* A guest's resolver gives up after about 10 s. */
#define FIRST_TIMEOUT_MS 2000
#define TRIES 2

#define TOO_MANY "too many lookups are under way"

struct resolver {
    ares_channel channel;
    struct ares_addr_port_node *system_servers;
    char server[64];
    int hosts; /* or -1 */
    size_t lookups;
};

struct lookup {
    struct resolver *resolver;
    resolver_callback *callback;
    void *context;
    bool is_listed; /* in /etc/hosts */
};

struct error *resolver_new(struct resolver **resolver)
{
    AUTO(resolver_free) struct resolver *new = calloc(1, sizeof *new);
    if (!new)
        return error_no_memory();
    new->hosts = open("/etc/hosts", O_RDONLY | O_CLOEXEC);
    struct ares_options options = {.flags = ARES_FLAG_NOALIASES | ARES_FLAG_EDNS,
                                   .timeout = FIRST_TIMEOUT_MS,
                                   .tries = TRIES,
                                   .lookups = "b"};
    int chosen = ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_LOOKUPS;
#ifdef ARES_OPT_QUERY_CACHE
    /* Later versions keep every answer unless told not to, and a guest can ask without end. */
    chosen |= ARES_OPT_QUERY_CACHE;
#endif
    int status = ares_init_options(&new->channel, &options, chosen);
    if (status == ARES_SUCCESS)
        status = ares_get_servers_ports(new->channel, &new->system_servers);
    if (status != ARES_SUCCESS)
        return error_host(0, "read /etc/resolv.conf: %s", ares_strerror(status));
    *resolver = TAKE(new);
    return NULL;
}

void resolver_free(struct resolver *resolver)
{
    if (!resolver)
        return;
    if (resolver->channel)
        ares_destroy(resolver->channel);
    ares_free_data(resolver->system_servers);
    fd_close(&resolver->hosts);
    free(resolver);
}

struct error *resolver_set_server(struct resolver *resolver, const char *server)
{
    if (text_equal(resolver->server, server ? server : ""))
        return NULL;
    ares_cancel(resolver->channel);
    int status = server ? ares_set_servers_ports_csv(resolver->channel, server)
                        : ares_set_servers_ports(resolver->channel, resolver->system_servers);
    if (status != ARES_SUCCESS)
        return error_host(0, "choose the resolver: %s", ares_strerror(status));
    snprintf(resolver->server, sizeof resolver->server, "%s", server ? server : "");
    return NULL;
}

static void add(struct resolution *resolution, struct address address)
{
    size_t place = 0;
    while (place < resolution->count &&
           (!address_is_ipv4(address) || address_is_ipv4(resolution->addresses[place])))
        place++;
    if (place == RESOLUTION_ADDRESSES_MAX)
        return;
    resolution->count = MIN(resolution->count + 1, RESOLUTION_ADDRESSES_MAX);
    memmove(&resolution->addresses[place + 1], &resolution->addresses[place],
            (resolution->count - place - 1) * sizeof address);
    resolution->addresses[place] = address;
}

void resolution_from_hosts(char *hosts, const char *name, struct resolution *resolution)
{
    static const char spaces[] = " \t\r";
    for (char *line; (line = strsep(&hosts, "\n"));) {
        char *rest;
        struct address address;
        const char *word = strtok_r(strsep(&line, "#"), spaces, &rest);
        if (!word || !address_parse(word, &address))
            continue;
        while ((word = strtok_r(NULL, spaces, &rest)) && strcasecmp(word, name) != 0)
            continue;
        if (word)
            add(resolution, address);
    }
}

static void look_up_locally(const struct resolver *resolver, const char *name,
                            struct resolution *resolution)
{
    char own[] = "127.0.0.1 " HOST_ALIAS "\n::1 " HOST_ALIAS;
    resolution_from_hosts(own, name_is_host_alias(name) ? HOST_ALIAS : name, resolution);
    off_t size =
        resolution->count ? 0 : MIN(lseek(resolver->hosts, 0, SEEK_END), (off_t)HOSTS_BYTES_MAX);
    AUTO_FREE char *hosts = size > 0 ? calloc(1, (size_t)size + 1) : NULL;
    if (hosts && pread(resolver->hosts, hosts, (size_t)size, 0) > 0)
        resolution_from_hosts(hosts, name, resolution);
}

static void finish(void *argument, int status, int timeouts, struct ares_addrinfo *found)
{
    AUTO_FREE struct lookup *lookup = argument;
    struct resolution resolution = {0};
    for (const struct ares_addrinfo_node *node = found ? found->nodes : NULL; node;
         node = node->ai_next)
        add(&resolution, address_from_socket(node->ai_addr));
    if (found)
        ares_freeaddrinfo(found);
    if (!resolution.count) {
        resolution.no_such_name =
            status == ARES_SUCCESS || status == ARES_ENOTFOUND || status == ARES_ENODATA;
        resolution.problem = resolution.no_such_name ? "no such name" : ares_strerror(status);
    }
    lookup->resolver->lookups--;
    lookup->callback(lookup->context, &resolution);
}

void resolver_look_up(struct resolver *resolver, const char *name, resolver_callback *callback,
                      void *context)
{
    struct resolution local = {.problem = TOO_MANY};
    look_up_locally(resolver, name, &local);
    struct lookup *lookup =
        !local.count && resolver->lookups < RESOLVER_LOOKUPS_MAX ? malloc(sizeof *lookup) : NULL;
    if (!lookup) {
        callback(context, &local);
        return;
    }
    *lookup = (struct lookup){resolver, callback, context};
    resolver->lookups++;

    /* Ask with a trailing dot, so that no search domain turns an allowed name into another. */
    char asked[HOST_NAME_BYTES + 2];
    snprintf(asked, sizeof asked, "%s%s", name, strchr(name, '.') ? "." : "");
    ares_getaddrinfo(resolver->channel, asked, NULL,
                     &(struct ares_addrinfo_hints){ARES_AI_NOSORT, AF_UNSPEC, SOCK_STREAM}, finish,
                     lookup);
}

static void finish_query(void *argument, int status, int timeouts, unsigned char *reply, int size)
{
    AUTO_FREE struct lookup *lookup = argument;
    struct resolution resolution = {.no_such_name = status == ARES_ENOTFOUND && !lookup->is_listed};
    if (status == ARES_SUCCESS)
        resolution.reply = (struct span){reply, (size_t)size};
    else if (resolution.no_such_name)
        resolution.problem = "no such name";
    else if (status != ARES_ENODATA && status != ARES_ENOTFOUND)
        resolution.problem = ares_strerror(status);
    lookup->resolver->lookups--;
    lookup->callback(lookup->context, &resolution);
}

void resolver_query(struct resolver *resolver, const char *name, uint16_t type,
                    resolver_callback *callback, void *context)
{
    struct lookup *lookup =
        resolver->lookups < RESOLVER_LOOKUPS_MAX ? malloc(sizeof *lookup) : NULL;
    if (!lookup) {
        callback(context, &(struct resolution){.problem = TOO_MANY});
        return;
    }
    struct resolution local = {0};
    look_up_locally(resolver, name, &local);
    *lookup = (struct lookup){resolver, callback, context, local.count > 0};
    resolver->lookups++;
    ares_query(resolver->channel, name, ns_c_in, type, finish_query, lookup);
}

int resolver_watch(struct resolver *resolver, struct pollfd sockets[RESOLVER_SOCKETS_MAX])
{
    _Static_assert(RESOLVER_SOCKETS_MAX == ARES_GETSOCK_MAXNUM, "c-ares reports this many");
    ares_socket_t fds[RESOLVER_SOCKETS_MAX];
    unsigned bits = (unsigned)ares_getsock(resolver->channel, fds, RESOLVER_SOCKETS_MAX);
    for (unsigned i = 0; i < RESOLVER_SOCKETS_MAX; i++) {
        short events = (short)((bits >> i & 1 ? POLLIN : 0) |
                               (bits >> (i + RESOLVER_SOCKETS_MAX) & 1 ? POLLOUT : 0));
        sockets[i] = (struct pollfd){events ? fds[i] : -1, events};
    }
    const struct timeval *left = ares_timeout(resolver->channel, NULL, &(struct timeval){0});
    return left ? (int)(left->tv_sec * 1000 + left->tv_usec / 1000 + 1) : -1;
}

void resolver_serve(struct resolver *resolver, const struct pollfd sockets[RESOLVER_SOCKETS_MAX])
{
    for (size_t i = 0; i < RESOLVER_SOCKETS_MAX; i++)
        if (sockets[i].revents)
            ares_process_fd(resolver->channel,
                            sockets[i].revents & ~POLLOUT ? sockets[i].fd : ARES_SOCKET_BAD,
                            sockets[i].revents & POLLOUT ? sockets[i].fd : ARES_SOCKET_BAD);
    ares_process_fd(resolver->channel, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
}
