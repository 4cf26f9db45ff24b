#include "api/client/config.h"

#include <errno.h>
#include <fcntl.h>
#include <strings.h>

#include "api/common/tls.h"
#include "api/common/unix_socket.h"
#include "base/text.h"
#include "base/thread.h"

#define SCHEME "https://"
#define PLAIN_SCHEME "http://"
#define HANDSHAKE_TIMEOUT_MS 30000

static struct error *set_url(struct client_config *config, const char *url, const char *scheme,
                             const char *default_port)
{
    const char *start = url + strlen(scheme), *end = strchrnul(start, '/');
    AUTO_FREE char *host_and_port = strndup(start, (size_t)(end - start));
    if (!host_and_port || !(config->url = text_format("%s%s", scheme, host_and_port)))
        return error_no_memory();
    if (end[strspn(end, "/")] || strpbrk(host_and_port, "@?#"))
        return error_input("usage", "the daemon's URL is like " SCHEME "example.com:8443, with no "
                                    "path and no user");
    return tcp_endpoint_parse(host_and_port, default_port, &config->endpoint);
}

struct error *client_config_set_url(struct client_config *config, const char *url)
{
    if (strncasecmp(url, SCHEME, strlen(SCHEME)) != 0)
        return error_input("usage", "the daemon's URL must start with " SCHEME ", not \"%s\"", url);
    return set_url(config, url, SCHEME, "443");
}

struct error *client_config_set_url_or_local(struct client_config *config, const char *url)
{
    if (strncasecmp(url, PLAIN_SCHEME, strlen(PLAIN_SCHEME)) != 0)
        return client_config_set_url(config, url);
    TRY(set_url(config, url, PLAIN_SCHEME, "80"));
    const char *host = config->endpoint.host;
    if (text_equal(host, "localhost") || text_equal(host, "127.0.0.1") || text_equal(host, "::1"))
        return NULL;
    return error_input("usage", "a URL of another machine must start with " SCHEME ", since "
                                "the token would travel in the open");
}

void client_config_release(struct client_config *config)
{
    free(config->socket_path);
    free(config->url);
    free(config->authorities);
    free(config->token);
}

struct error *client_no_daemon_error(const struct client_config *config, struct error *cause)
{
    AUTO(error_free) struct error *owned = cause;
    if (!owned)
        return NULL;
    return error_new(ERROR_HOST, 0, "no_daemon", "%s\n%s", owned->message,
                     config->url
                         ? "Start a daemon there with `cloche serve --listen`, or change --url "
                           "or CLOCHE_URL."
                         : "Start a daemon with `cloche serve`, or name its socket with "
                           "--socket or CLOCHE_SOCKET.");
}

struct link {
    SSL *tls;
    int secure, plain;
};

static void link_free(struct link *link)
{
    SSL_free(link->tls);
    fd_close(&link->secure);
    fd_close(&link->plain);
    free(link);
}
DEFINE_AUTO(struct link *, link_free)

static void *relay(void *argument)
{
    AUTO(link_free) struct link *link = argument;
    tls_relay(link->tls, link->plain, NULL, NULL);
    tls_drain(link->secure);
    return NULL;
}

static struct error *connect_plainly(const struct tcp_endpoint *endpoint, int *fd)
{
    TRY(tcp_connect(endpoint, fd));
    return fcntl(*fd, F_SETFL, 0) < 0 ? error_host(errno, "make the socket block") : NULL;
}

struct error *client_connect(const struct client_config *config, int *fd)
{
    if (config->socket_path)
        return client_no_daemon_error(config, unix_connect(config->socket_path, 0, fd));
    if (text_after(config->url, PLAIN_SCHEME))
        return client_no_daemon_error(config, connect_plainly(&config->endpoint, fd));
    AUTO(SSL_CTX_free) SSL_CTX *context = NULL;
    AUTO(link_free) struct link *link = malloc(sizeof *link);
    if (!link)
        return error_no_memory();
    *link = (struct link){NULL, -1, -1};
    TRY(tls_client_context(config->authorities, &context));
    TRY(client_no_daemon_error(config, tcp_connect(&config->endpoint, &link->secure)));
    TRY(tls_handshake(context, link->secure, config->endpoint.host, HANDSHAKE_TIMEOUT_MS,
                      &link->tls));
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return error_host(errno, "make a socket pair");
    AUTO_CLOSE int near = pair[0];
    link->plain = pair[1];
    TRY(thread_start(NULL, relay, link));
    link = NULL;
    *fd = TAKE_FD(near);
    return NULL;
}
