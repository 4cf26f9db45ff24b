#include "api/front/router/router.h"

#include <errno.h>

#include "api/front/router/audit.h"
#include "api/front/router/create.h"
#include "api/front/router/lists.h"
#include "api/front/router/logins.h"
#include "api/front/router/placement.h"
#include "api/front/router/streams.h"
#include "api/front/router/subjects.h"
#include "api/front/web/rest.h"
#include "base/log.h"
#include "base/text.h"

static struct error *serve_audit(struct request *request)
{
    TRY(exchange_parse_query(request->exchange));
    return streams_follow(request) || strstr(http_header(request->exchange->http, "Accept") ?: "",
                                             "application/x-ndjson")
               ? streams_serve(request)
               : audit_serve_page(request);
}

static struct error *serve_build(struct request *request)
{
    struct host *host;
    TRY(placement_for_token(request, &host));
    return request_forward(request, host);
}

/* The routes /v1/COLLECTION that one host cannot simply be given. */
static const struct route {
    const char *method, *collection;
    struct error *(*serve)(struct request *request);
    bool checks_names; /* on all hosts, so it also serves a request that names its host */
} routes[] = {
    {"POST", "vms", create_serve, true},
    {"POST", "snapshots", subjects_serve_import, true},
    {"POST", "builds", serve_build},
    {"POST", "signatures", logins_serve_signature},
    {"POST", "ssh-logins", logins_serve_ssh},
    {"GET", "vms", lists_serve},
    {"GET", "snapshots", lists_serve},
    {"GET", "volumes", lists_serve},
    {"GET", "approvals", lists_serve},
    {"GET", "inventory", lists_serve},
    {"GET", "audit", serve_audit},
    {"GET", "events", streams_serve},
    {"GET", "usage", streams_serve},
};

static const struct kind *const kinds[] = {&kind_vm, &kind_snapshot, &kind_volume, &kind_approval};

static struct error *route(struct request *request)
{
    struct exchange *exchange = request->exchange;
    const char *pin = http_header(exchange->http, "Cloche-Host");
    TRY(request_parse(request));
    if (text_equal(request->collection, "peer"))
        return error_http(404, "route_not_found", "the routes under /v1/peer/ are for daemons");
    TRY(request_hold_body(request));
    if (pin)
        TRY(roster_find_host(request, pin, &request->pinned));
    for (size_t i = 0; i < ARRAY_SIZE(kinds) && request->subject[0]; i++) {
        if (text_equal(request->collection, kinds[i]->collection))
            return subjects_serve(request, kinds[i]);
    }
    for (const struct route *each = routes; each < routes + ARRAY_SIZE(routes); each++) {
        if (text_equal(request->collection, each->collection) && !request->subject[0] &&
            request_is(request, each->method, "") && (!pin || each->checks_names))
            return each->serve(request);
    }
    if (pin)
        return request_forward(request, request->pinned);
    if (text_equal(request->path, "/metrics"))
        return error_input("invalid_request",
                           "metrics are of one host: name it in the header Cloche-Host");
    return request_forward_to_any(request);
}

/* A response that has begun can only be cut off. */
static struct error *answer_failure(struct request *request, struct error *error)
{
    struct exchange *exchange = request->exchange;
    if (!error || exchange->has_responded || error->errnum == ECANCELED)
        return error;
    AUTO(error_free) struct error *owned = error;
    if (owned->kind == ERROR_HOST && owned->errnum != ECONNRESET)
        log_error_limited(error_host(0, "route a request: %s", owned->message));
    TRY(request_drop_body(request));
    write_header_line(&exchange->headers, "Cloche-Error",
                      owned->code[0] ? owned->code : "internal_error");
    if (error_is(owned, "too_many_requests"))
        write_header_line(&exchange->headers, "Retry-After", "1");
    return rest_respond_error(exchange, owned);
}

static struct error *serve(void *argument)
{
    AUTO_FREE struct client *client = argument;
    AUTO_LINK struct link link = client->link;
    AUTO(http_free) struct http *http = NULL;
    client->fiber = fiber_self();
    TRY(http_new(&link, &http));
    TRY(http_read_request(http, NO_DEADLINE));
    AUTO_EXCHANGE struct exchange exchange;
    exchange_init(&exchange, client, http);
    AUTO_REQUEST struct request request = {&exchange};
    return answer_failure(&request, route(&request));
}

struct error *router_connect(const struct settings *settings, const struct client *client,
                             struct link *link)
{
    TRY(hosts_await_first());
    if (!hosts_are_fleet())
        return NULL;
    AUTO_FREE struct client *inner = malloc(sizeof *inner);
    AUTO_LINK struct link far = LINK_CLOSED;
    TRY(inner ? link_pair(link, &far) : error_no_memory());
    /* Its sender has seen to it that a stranger's body is small. */
    *inner = (struct client){settings, far, .is_trusted = true};
    if (client)
        inner->party = client->party;
    TRY(fiber_start(NULL, serve, inner));
    far = LINK_CLOSED;
    inner = NULL;
    return NULL;
}
