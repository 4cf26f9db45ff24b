#include "api/front/server.h"

#include <errno.h>

#include "api/front/certificates.h"
#include "api/front/e2b/routes.h"
#include "api/front/web/console.h"
#include "api/front/web/ports.h"
#include "api/front/web/rest.h"
#include "base/log.h"
#include "base/text.h"

#define HEAD_TIMEOUT_MS 10000  /* also of a handshake */
#define IDLE_TIMEOUT_MS 620000 /* longer than clients and load balancers keep a connection */
#define LINGER_MS 2000

/* A tunnel keeps its VM awake, and counts among the connections of its share's creator. */
#define KEPT_TUNNEL_MS 2000

typedef struct error *error_responder(struct exchange *exchange, const struct error *error);

/* A response that has begun can only be cut off, which its client then sees. */
static struct error *answer_failure(struct exchange *exchange, struct error *error,
                                    error_responder *respond)
{
    if (!error || exchange->has_responded || error->errnum == ECANCELED)
        return error;
    AUTO(error_free) struct error *owned = error;
    if (error_status(owned) == 500 && owned->kind == ERROR_HOST && owned->errnum != ECONNRESET)
        log_error_limited(error_host(0, "serve a request: %s", owned->message));
    return respond(exchange, owned);
}

/* E2B's SDKs name the sandbox in headers if all its ports have one URL. */
static bool find_port(const struct exchange *exchange, struct port_address *address)
{
    const char *vm = http_header(exchange->http, "E2b-Sandbox-Id");
    const char *port = http_header(exchange->http, "E2b-Sandbox-Port");
    uint64_t number = E2B_SANDBOX_PORT;
    if (port_address_from_host(http_header(exchange->http, "Host") ?: "", address))
        return true;
    if (!vm || (port && !text_to_number(port, 10, &number)) || number > UINT16_MAX)
        return false;
    *address = (struct port_address){id_from_text(vm), (unsigned)number};
    return true;
}

static struct error *check_request(const struct exchange *exchange)
{
    const char *host;
    size_t hosts = head_find(exchange->http->head, "Host", &host);
    if (exchange->target[0] != '/' || hosts > 1 || (!hosts && !exchange->http->head->is_http_1_0) ||
        strpbrk(host, "/\\@?# \t"))
        return error_input("invalid_request", "a request needs a path, and one Host");
    return NULL;
}

static struct error *route(struct exchange *exchange, struct kept_tunnel *tunnel)
{
    struct port_address address = {0};
    struct error *fault = check_request(exchange);
    if (fault)
        return answer_failure(exchange, fault, rest_respond_error);
    if (!port_address_from_host(http_header(exchange->http, "Host") ?: "", &address)) {
        if (console_takes(exchange))
            return answer_failure(exchange, console_serve(exchange), ports_respond_error);
        console_sandbox_response(exchange);
    }
    bool is_for_port = find_port(exchange, &address);
    if (is_for_port && address.port != E2B_SANDBOX_PORT)
        return answer_failure(exchange, ports_serve(exchange, address, tunnel),
                              ports_respond_error);
    if (!is_for_port && rest_takes(exchange))
        return answer_failure(exchange, rest_serve(exchange), rest_respond_error);
    return answer_failure(exchange, e2b_serve(exchange, is_for_port ? address.vm.text : NULL),
                          e2b_respond_error);
}

static struct error *refuse_malformed(struct http *http, struct error *error)
{
    if (!error || error->kind != ERROR_INPUT)
        return error;
    AUTO_FREE char *response =
        text_format("HTTP/1.1 %d \r\nConnection: close\r\nContent-Type: text/plain\r\n\r\n%s\n",
                    error_status(error), error->message);
    buffer_append_text(&http->output, response ?: "");
    error_free(http_flush(http));
    return error;
}

static struct error *await_request(struct http *http, struct kept_tunnel *tunnel)
{
    uint64_t deadline_us = deadline_in(http->head ? IDLE_TIMEOUT_MS : HEAD_TIMEOUT_MS);
    if (tunnel->http) {
        AUTO(error_free) struct error *error = http_await_input(http, deadline_in(KEPT_TUNNEL_MS));
        if (!error || error->errnum != ETIMEDOUT)
            return TAKE(error);
        kept_tunnel_close(tunnel);
    }
    return http_await_input(http, deadline_us);
}

static struct error *serve_requests(struct client *client, struct http *http)
{
    AUTO_KEPT_TUNNEL struct kept_tunnel tunnel = {0};
    for (bool is_last = false; !is_last;) {
        TRY(await_request(http, &tunnel));
        TRY(refuse_malformed(http, http_read_request(http, deadline_in(HEAD_TIMEOUT_MS))));
        AUTO_EXCHANGE struct exchange exchange;
        exchange_init(&exchange, client, http);
        TRY(route(&exchange, &tunnel));
        is_last = exchange.is_last;
        client_distrust(client);
        TRY(fiber_share());
    }
    return NULL;
}

/* Closing with unread input would reset the connection, and the client might lose its response. */
static struct error *linger(struct http *http)
{
    struct span piece;
    uint64_t deadline_us = deadline_in(LINGER_MS);
    link_end(&http->link);
    do
        TRY(http_read_raw(http, deadline_us, &piece));
    while (piece.size && deadline_in(0) < deadline_us);
    return NULL;
}

struct error *server_serve(struct client *client)
{
    AUTO(http_free) struct http *http = NULL;
    if (client->settings->has_tls) {
        SSL_CTX *context;
        TRY(certificates_current(&context));
        TRY(link_start_tls(&client->link, context, NULL, deadline_in(HEAD_TIMEOUT_MS)));
    }
    TRY(http_new(&client->link, &http));
    error_free(serve_requests(client, http));
    client_distrust(client);
    return linger(http);
}
