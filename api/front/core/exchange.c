#include "api/front/core/exchange.h"

#include <stdio.h>
#include <strings.h>

#include "base/json_size.h"
#include "base/text.h"

#define BODY_PAUSE_MS 120000
#define UNTRUSTED_BODY_PAUSE_MS 30000
#define SMALL_BODY_BYTES (32 * KIB)
#define ALL_BODIES_BYTES_MAX (256 * MIB)

static size_t all_claimed_bytes;

void exchange_init(struct exchange *exchange, struct client *client, struct http *http)
{
    const struct head *head = http->head;
    *exchange = (struct exchange){
        client, http, head->method, head->text, strcspn(head->text, "?"), .is_last = head->last};
}

void exchange_release(struct exchange *exchange)
{
    json_decref(exchange->query);
    buffer_release(&exchange->headers);
    all_claimed_bytes -= exchange->claimed_bytes;
    error_free(fiber_cancel_on_hangup(NULL, exchange->http->link.fd));
}

bool exchange_matches(const struct exchange *exchange, const char *method, const char *pattern,
                      struct span segments[static EXCHANGE_SEGMENTS_MAX])
{
    const char *path = exchange->target;
    if (!text_equal(exchange->method, method))
        return false;
    while (*pattern) {
        size_t length = *pattern == '{' ? strcspn(path, "/?") : *pattern == *path;
        if (!length)
            return false;
        if (*pattern == '{')
            *segments++ = (struct span){(const uint8_t *)path, length};
        pattern += *pattern == '{' ? strlen("{}") : 1;
        path += length;
    }
    return path == exchange->target + exchange->path_length;
}

struct error *exchange_parse_query(struct exchange *exchange)
{
    const char *query = exchange->target + exchange->path_length;
    return *query ? url_parse_query(query + 1, &exchange->query) : NULL;
}

const char *exchange_parameter(const struct exchange *exchange, const char *name)
{
    const char *value = json_text_at(exchange->query, name);
    return value && *value ? value : NULL;
}

struct error *exchange_number(const struct exchange *exchange, const char *name, uint64_t *number)
{
    const char *text = exchange_parameter(exchange, name);
    return !text || text_to_number(text, 10, number)
               ? NULL
               : error_input("invalid_field", "\"%s\" must be a whole number", name);
}

const char *exchange_bearer(const struct exchange *exchange)
{
    static const char scheme[] = "Bearer ";
    const char *value = http_header(exchange->http, "Authorization");
    return value && strncasecmp(value, scheme, strlen(scheme)) == 0
               ? value + strlen(scheme) + strspn(value + strlen(scheme), " ")
               : NULL;
}

bool exchange_has_arrived(const struct exchange *exchange)
{
    const struct http *http = exchange->http;
    return !http->has_more || (!http->head->chunked && http->unread.size >= http->head->length);
}

struct error *exchange_continue(struct exchange *exchange)
{
    struct http *http = exchange->http;
    bool is_awaited = !exchange->has_continued && http->has_more && !http->head->is_http_1_0 &&
                      http_header(http, "Expect");
    exchange->has_continued = true;
    if (!is_awaited)
        return NULL;
    buffer_append_text(&http->output, "HTTP/1.1 100 Continue\r\n\r\n");
    return http_flush(http);
}

struct error *exchange_read(struct exchange *exchange, struct span *piece)
{
    TRY(exchange_continue(exchange));
    return http_read_body(
        exchange->http,
        deadline_in(exchange->client->is_trusted ? BODY_PAUSE_MS : UNTRUSTED_BODY_PAUSE_MS), piece);
}

struct error *exchange_claim(struct exchange *exchange, const struct caller *caller, size_t size)
{
    if (size <= MAX(SMALL_BODY_BYTES, exchange->claimed_bytes))
        return NULL;
    if (size > EXCHANGE_BODY_MAX)
        return error_http(413, "too_large", "the body is over the limit of %d MiB",
                          (int)(EXCHANGE_BODY_MAX / MIB));
    if (!exchange->client->is_trusted)
        TRY(daemon_check_credential(caller));
    size_t others = all_claimed_bytes - exchange->claimed_bytes;
    if (others + size > ALL_BODIES_BYTES_MAX)
        return error_http(429, "too_many_requests", "the front has no memory left for bodies");
    all_claimed_bytes = others + (exchange->claimed_bytes = size);
    return NULL;
}

struct error *exchange_read_all(struct exchange *exchange, const struct caller *caller,
                                struct buffer *body)
{
    if (exchange->http->head->length > EXCHANGE_BODY_MAX)
        return exchange_claim(exchange, caller, SIZE_MAX);
    for (struct span piece; exchange->http->has_more;) {
        TRY(exchange_read(exchange, &piece));
        TRY(exchange_claim(exchange, caller, body->size + piece.size));
        buffer_append(body, piece.data, piece.size);
    }
    return body->failed ? error_no_memory() : NULL;
}

struct error *parse_json_object(struct span text, json_t **object)
{
    json_error_t fault;
    json_skip_byte_order_mark(&text);
    TRY(json_size_check(text, "the body", &(size_t){0}));
    AUTO_JSON json_t *value =
        text.size ? json_loadb((const char *)text.data, text.size, 0, &fault) : json_object();
    if (!json_is_object(value))
        return error_input("invalid_json", "the body is not a JSON object%s%s",
                           value || !text.size ? "" : ": ", value || !text.size ? "" : fault.text);
    *object = TAKE(value);
    return NULL;
}

struct error *exchange_expect_wait(struct exchange *exchange)
{
    return fiber_cancel_on_hangup(exchange->client->fiber, exchange->http->link.fd);
}

void exchange_outlast_client(struct exchange *exchange)
{
    error_free(fiber_cancel_on_hangup(NULL, exchange->http->link.fd));
    exchange->is_last = true;
    fiber_go_on();
}

void exchange_begin_head(struct exchange *exchange, unsigned status, const char *reason)
{
    struct buffer *output = &exchange->http->output;
    char start[32];
    snprintf(start, sizeof start, "HTTP/1.1 %u ", status);
    buffer_append_text(output, start);
    buffer_append_text(output, reason);
    buffer_append_text(output, "\r\n");
    buffer_append(output, exchange->headers.data, exchange->headers.size);
    output->failed |= exchange->headers.failed;
    buffer_release(&exchange->headers);
    exchange->has_responded = true;
    exchange->is_last |= exchange->http->has_more;
    if (exchange->is_last && status != 101)
        write_header_line(output, "Connection", "close");
}

/* HTTP/1.0 has no chunks, and is always the last request of its connection. */
void exchange_end_head_for_stream(struct exchange *exchange)
{
    if (exchange->http->head->is_http_1_0)
        buffer_append_text(&exchange->http->output, "\r\n");
    else
        http_end_head_for_chunks(exchange->http);
}

struct error *exchange_respond(struct exchange *exchange, unsigned status, const char *type,
                               struct span body)
{
    struct http *http = exchange->http;
    exchange_begin_head(exchange, status, "");
    if (type) {
        write_header_line(&http->output, "Content-Type", type);
        write_header_line(&http->output, "X-Content-Type-Options", "nosniff");
    }
    if (status == 204)
        buffer_append_text(&http->output, "\r\n");
    else
        http_end_head(http, body.size);
    if (!text_equal(exchange->method, "HEAD"))
        TRY(http_write_body(http, body));
    return http_flush(http);
}

struct error *exchange_respond_empty(struct exchange *exchange, unsigned status)
{
    return exchange_respond(exchange, status, NULL, (struct span){0});
}

struct error *exchange_respond_json(struct exchange *exchange, unsigned status, json_t *body)
{
    AUTO_JSON json_t *owned = body;
    AUTO_BUFFER struct buffer text = {0};
    if (owned)
        json_append_line(&text, owned);
    return !owned || text.failed
               ? error_no_memory()
               : exchange_respond(exchange, status, "application/json", buffer_span(&text));
}
