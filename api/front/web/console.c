#include "api/front/web/console.h"

#include <strings.h>

#include "api/front/web/console_files.h"
#include "base/text.h"

#define CONSOLE_PATH "/console/"

static const struct header page_headers[] = {
    /* xterm.js writes its colours into style elements. With these sources, a style can load
       nothing. */
    {"Content-Security-Policy",
     "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self'; "
     "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
     "require-trusted-types-for 'script'; trusted-types 'none'"},
    /* A guest's page is on the same site, and must get neither its window nor its process. */
    {"Cross-Origin-Opener-Policy", "same-origin"},
    {"Cross-Origin-Resource-Policy", "same-origin"},
    {"Origin-Agent-Cluster", "?1"},
    {"Referrer-Policy", "no-referrer"},
    {"Cache-Control", "no-cache"},
};

static bool has_path(const struct exchange *exchange, const char *start, const char *rest)
{
    const char *after = text_after(exchange->target, start);
    return after && text_after(after, rest) &&
           exchange->path_length == strlen(start) + strlen(rest);
}

bool console_takes(const struct exchange *exchange)
{
    /* E2B's SDKs reach a guest's port by a header, and "/" is then the guest's. */
    return text_after(exchange->target, CONSOLE_PATH) || has_path(exchange, "/console", "") ||
           (has_path(exchange, "/", "") && !http_header(exchange->http, "E2b-Sandbox-Id"));
}

/* Ports do not count, since a proxy or a tunnel may have another. */
static bool is_same_name(const char *host, const char *name)
{
    size_t length = *name == '[' ? strlen(name) : strcspn(name, ":");
    return strncasecmp(host, name, length) == 0 && (!host[length] || host[length] == ':');
}

/* A stranger's name that resolves to this front must not show a page that asks for tokens. */
static struct error *check_host(const struct exchange *exchange)
{
    const struct settings *settings = exchange->client->settings;
    const char *const names[] = {settings->domain, "localhost", "127.0.0.1", "[::1]"};
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        if (is_same_name(http_header(exchange->http, "Host") ?: "", names[i]))
            return NULL;
    }
    return error_http(421, "wrong_host", "the console is at %s://%s" CONSOLE_PATH, settings->scheme,
                      settings->domain);
}

static const struct console_file *find_file(const struct exchange *exchange)
{
    for (const struct console_file *file = console_files; file->name; file++) {
        if (has_path(exchange, CONSOLE_PATH,
                     text_equal(file->name, "index.html") ? "" : file->name))
            return file;
    }
    return NULL;
}

struct error *console_serve(struct exchange *exchange)
{
    TRY(check_host(exchange));
    if (!text_equal(exchange->method, "GET") && !text_equal(exchange->method, "HEAD")) {
        write_header_line(&exchange->headers, "Allow", "GET, HEAD");
        return error_http(405, "method_not_allowed", "the console takes only GET and HEAD");
    }
    if (!text_after(exchange->target, CONSOLE_PATH)) {
        write_header_line(&exchange->headers, "Location", CONSOLE_PATH);
        return exchange_respond_empty(exchange, 302);
    }
    const struct console_file *file = find_file(exchange);
    if (!file)
        return error_http(404, "route_not_found", "the console has no such file");
    for (size_t i = 0; i < ARRAY_SIZE(page_headers); i++)
        write_header_line(&exchange->headers, page_headers[i].name, page_headers[i].value);
    write_header_line(&exchange->headers, "ETag", file->entity_tag);
    if (!strstr(http_header(exchange->http, "If-None-Match") ?: "", file->entity_tag))
        return exchange_respond(exchange, 200, file->type, file->content);
    exchange_begin_head(exchange, 304, "");
    buffer_append_text(&exchange->http->output, "\r\n");
    return http_flush(exchange->http);
}

void console_sandbox_response(struct exchange *exchange)
{
    write_header_line(&exchange->headers, "Content-Security-Policy", "sandbox; default-src 'none'");
}
