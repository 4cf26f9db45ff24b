#include "api/front/web/rest.h"

#include "api/front/web/proxy.h"
#include "api/front/web/terminal.h"
#include "base/text.h"

bool rest_takes(const struct exchange *exchange)
{
    return text_after(exchange->target, "/v1/") || text_equal(exchange->target, "/healthz") ||
           text_equal(exchange->target, "/openapi.yaml") ||
           text_equal(exchange->target, "/metrics");
}

static void pass_to_daemon(const struct proxy *proxy, const struct header *header,
                           struct buffer *head)
{
    write_header_line(head, header->name, header->value);
}

static void pass_from_daemon(const struct header *header, struct buffer *head)
{
    write_header_line(head, header->name, header->value);
    /* A guest's file must not pass for a script of the console, which has the same origin. */
    if (header_is(header, "Content-Type"))
        write_header_line(head, "X-Content-Type-Options", "nosniff");
}

struct error *rest_serve(struct exchange *exchange)
{
    struct span segments[EXCHANGE_SEGMENTS_MAX];
    if (exchange_matches(exchange, "GET", "/v1/vms/{}/terminal", segments))
        return terminal_serve(exchange, segments[0]);

    /* A client that sends a body slowly would hold one of the daemon's connections for nothing. */
    struct caller caller = caller_with_token(exchange->client, exchange_bearer(exchange));
    if (!exchange_has_arrived(exchange))
        TRY(daemon_check_credential(&caller));
    /* From here on, the daemon answers a request without a live token at once. */
    exchange->client->is_trusted = true;
    AUTO_DAEMON_CALL struct daemon_call call = {0};
    TRY(daemon_connect(&caller, &call));
    struct proxy proxy = {call.http, exchange->target, "tcp", pass_to_daemon, pass_from_daemon};
    TRY(proxy_exchange(&proxy, exchange));
    call.is_sent = proxy.is_reusable;
    return NULL;
}

struct error *rest_respond_error(struct exchange *exchange, const struct error *error)
{
    return exchange_respond_json(exchange, (unsigned)error_status(error),
                                 json_pack("{s:{s:s, s:o}}", "error", "code",
                                           error->code[0] ? error->code : "internal_error",
                                           "message", json_from_text(error->message)));
}
