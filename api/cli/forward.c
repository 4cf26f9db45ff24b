#include "api/cli/forward.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>

#include "api/cli/session.h"
#include "api/cli/verbs.h"
#include "api/common/unix_socket.h"
#include "base/log.h"
#include "base/relay.h"
#include "base/text.h"
#include "base/thread.h"

#define FORWARDS_MAX 64

struct connection {
    const struct client_config *config;
    const char *vm, *service;
    const char *guest_port; /* a number, or "docker" */
    int fd;
};

static void *relay_connection(void *argument)
{
    AUTO_FREE struct connection *connection = argument;
    AUTO_CLOSE int local = connection->fd, guest = -1;
    log_error(client_connect_port(connection->config, connection->vm, connection->guest_port,
                                  connection->service, &guest));
    if (guest >= 0)
        relay_sockets(local, guest);
    return NULL;
}

static struct error *accept_one(int listener, struct connection prototype)
{
    AUTO_CLOSE int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (fd < 0)
        return errno == EMFILE || errno == ENFILE ? error_host(errno, "accept a connection") : NULL;
    AUTO_FREE struct connection *connection = malloc(sizeof *connection);
    if (!connection)
        return error_no_memory();
    *connection = prototype;
    connection->fd = fd;
    TRY(thread_start(NULL, relay_connection, connection));
    fd = -1;
    connection = NULL;
    return NULL;
}

static struct error *listen_on(const char *host, const char *port, const char *guest_port,
                               FILE *report, int *fd)
{
    struct tcp_endpoint endpoint;
    snprintf(endpoint.host, sizeof endpoint.host, "%s", host);
    snprintf(endpoint.port, sizeof endpoint.port, "%s", port);
    TRY(tcp_listen(&endpoint, fd));
    fprintf(report, "Forwarding %s:%s to port %s\n", host, endpoint.port, guest_port);
    return NULL;
}

/* Whoever reaches the engine is root in the VM, so it gets a socket that only this user can open.
 */
static struct error *open_docker_forward(const char *path, FILE *report, int *fd)
{
    TRY(unix_listen(path, fd));
    AUTO_FREE char *absolute = realpath(path, NULL);
    fprintf(report, "Forwarding the Docker engine: export DOCKER_HOST=unix://%s\n",
            absolute ?: path);
    return NULL;
}

/* Reads "[[ADDRESS:]LOCAL:]GUEST", where an IPv6 address may be in brackets. */
static struct error *open_forward(const char *text, FILE *report, int *fd, char **guest_port)
{
    AUTO_FREE char *copy = strdup(text);
    if (!copy)
        return error_no_memory();
    char *protocol = strrchr(copy, '/');
    if (protocol && text_equal(protocol, "/udp"))
        return error_input("usage", "only TCP can be forwarded, not \"%s\"", text);
    if (protocol && text_equal(protocol, "/tcp"))
        *protocol = '\0';
    char *guest = copy, *local = copy, *host = "127.0.0.1", *colon = strrchr(copy, ':');
    if (colon) {
        *colon = '\0';
        guest = colon + 1;
    }
    if (!(*guest_port = strdup(guest)))
        return error_no_memory();
    if (colon && text_equal(guest, "docker"))
        return open_docker_forward(copy, report, fd);
    if ((colon = strrchr(copy, ':'))) {
        *colon = '\0';
        local = colon + 1;
        host = copy + (copy[0] == '[');
        host[strcspn(host, "]")] = '\0';
    }
    uint64_t local_number, guest_number;
    if (!text_to_number(local, 10, &local_number) || local_number > UINT16_MAX ||
        !text_to_number(guest, 10, &guest_number) || guest_number < 1 || guest_number > UINT16_MAX)
        return error_input("usage", "expected LOCAL:GUEST, such as 8080:80, not \"%s\"", text);
    return listen_on(host, local, *guest_port, report, fd);
}

/* Its threads use it until the program ends, so it has its own copy of everything. */
static struct {
    struct client_config config;
    struct connection prototype;
    struct pollfd listeners[FORWARDS_MAX];
    char *guest_ports[FORWARDS_MAX];
    size_t count;
} forwards;

static void *accept_connections(void *unused)
{
    for (struct connection prototype = forwards.prototype;;) {
        poll(forwards.listeners, forwards.count, -1);
        for (size_t i = 0; i < forwards.count; i++) {
            prototype.guest_port = forwards.guest_ports[i];
            if (forwards.listeners[i].revents)
                log_error_limited(accept_one(forwards.listeners[i].fd, prototype));
        }
    }
    return NULL;
}

static char *copy_text(const char *text, bool *failed)
{
    char *copy = text ? strdup(text) : NULL;
    *failed |= text && !copy;
    return copy;
}

struct error *forward_start(const struct client_config *config, const char *vm, const char *service,
                            const json_t *specifications, FILE *report)
{
    bool failed = false;
    forwards.config = (struct client_config){
        copy_text(config->socket_path, &failed), copy_text(config->url, &failed), config->endpoint,
        copy_text(config->authorities, &failed), copy_text(config->token, &failed)};
    forwards.prototype =
        (struct connection){&forwards.config, copy_text(vm, &failed), copy_text(service, &failed)};
    if (failed)
        return error_no_memory();
    if (json_array_size(specifications) > FORWARDS_MAX)
        return error_input("usage", "the limit is %d ports", FORWARDS_MAX);
    for (size_t i = 0; i < json_array_size(specifications); i++, forwards.count++) {
        forwards.listeners[i] = (struct pollfd){-1, POLLIN, 0};
        TRY(open_forward(json_string_value(json_array_get(specifications, i)), report,
                         &forwards.listeners[i].fd, &forwards.guest_ports[i]));
    }
    fflush(report);
    signal(SIGPIPE, SIG_IGN);
    return thread_start(NULL, accept_connections, NULL);
}

/* Runs until a signal ends the program. */
static struct error *forward(struct invocation *invocation)
{
    const char *vm = invocation->operands[0];
    AUTO_JSON json_t *specifications = json_array();
    for (char **operand = invocation->operands + 1; *operand; operand++)
        if (json_array_append_new(specifications, json_string_nocheck(*operand)) < 0)
            return error_no_memory();
    TRY(client_call(invocation->client, "GET", NULL, NULL, "/v1/vms/%s", vm));
    TRY(forward_start(client_get_config(invocation->client), vm,
                      json_text_at(invocation->flags, "service"), specifications, stdout));
    for (;;)
        pause();
}

static const struct flag forward_flags[] = {SERVICE_FLAG, {0}};

const struct verb verb_forward = {
    .name = "forward",
    .operands = "VM [ADDRESS:]LOCAL:GUEST...",
    .summary = "Reach a VM's TCP ports through ports of this machine",
    .details =
        "It listens on 127.0.0.1 unless given an ADDRESS, until Ctrl-C. LOCAL 0 picks a port.\n"
        "PATH:docker makes a Unix socket that leads to the VM's Docker engine.",
    .examples = "cloche forward task 8080:80\n"
                "cloche forward shop ./docker.sock:docker",
    .flags = {forward_flags, client_flags},
    .min_operands = 2,
    .max_operands = SIZE_MAX,
    .run = forward,
};
