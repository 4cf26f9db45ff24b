#include <stdio.h>

#include "api/cli/console_browser.h"
#include "api/cli/front_supervisor.h"
#include "api/cli/session.h"
#include "api/cli/verbs.h"
#include "base/log.h"
#include "base/text.h"

#define DEFAULT_TTL_S (8 * 3600)
#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

static const struct flag console_flags[] = {
    {"front", 0, FLAG_TEXT, "URL", "only make a link to this running `cloche front`"},
    {"port", 0, FLAG_NUMBER, "PORT", "or else serve it on this port of 127.0.0.1 (default: any)"},
    {"ttl", 0, FLAG_SECONDS, "TIME", "how long the operator's link lasts (default: 8h)"},
    {"no-browser", 0, FLAG_SWITCH, NULL, "only print the link"},
    {0},
};

/* A link goes into a page and carries a token, so it must be plain, and private on its way. */
static struct error *read_front_url(const char *given, char **origin)
{
    const char *secure = text_after(given, "https://");
    const char *host = secure ?: text_after(given, "http://");
    size_t length = host ? strspn(host, LETTERS_AND_DIGITS "-.:[]") : 0;
    if (!length || (host[length] && !text_equal(host + length, "/") &&
                    !text_equal(host + length, "/console/")))
        return error_input("usage", "--front takes a URL such as https://example.com, not \"%s\"",
                           given);
    const char *port = text_after(host, "localhost")   ?: text_after(host, "127.0.0.1")
                       ?: text_after(host, "[::1]");
    if (!secure && (!port || (*port && *port != ':' && *port != '/')))
        return error_input("usage", "--front needs https, unless it is on localhost");
    *origin = strndup(given, (size_t)(host + length - given));
    return *origin ? NULL : error_no_memory();
}

static struct error *ignore_piece(void *context, struct span piece)
{
    return NULL;
}

static bool serves_console(struct client *client)
{
    AUTO(error_free)
    struct error *error =
        client_transfer(client, &(struct transfer){"GET", .download = ignore_piece}, "/console/");
    return !error;
}

/* The operator has no token. As another identity, this one can approve the operator's calls. */
static struct error *make_token(const struct invocation *invocation, json_t **token)
{
    AUTO_JSON json_t *terms =
        json_pack("{s:[sssss], s:I}", "scopes", "vms", "exec", "snapshots", "approve", "all_vms",
                  "ttl_s", (json_int_t)json_integer_at(invocation->flags, "ttl", DEFAULT_TTL_S));
    return terms ? client_call(invocation->client, "POST", terms, token, "/v1/tokens")
                 : error_no_memory();
}

/* Gives its description, with its text as "token". */
static struct error *find_token(const struct invocation *invocation, json_t **token)
{
    const char *own = invocation->config.token;
    if (!own)
        return make_token(invocation, token);
    if (json_object_get(invocation->flags, "ttl"))
        return error_input("usage", "--ttl is for the operator: the link will hold your own token");
    TRY(client_call(invocation->client, "GET", NULL, token, "/v1/token"));
    return json_put(*token, "token", json_from_text(own));
}

/* A browser sends a URL's fragment to no server. */
static struct error *offer_link(const struct invocation *invocation, const char *origin,
                                const json_t *token)
{
    const char *text = json_text_at(token, "token") ?: "";
    if (text[strspn(text, LETTERS_AND_DIGITS "_")])
        return error_input("invalid_token", "the token has a character that no token has");
    AUTO_FREE char *link = text_format("%s/console/#token=%s", origin, text);
    if (!link)
        return error_no_memory();
    puts(link);
    fflush(stdout);
    log_line("keep this link private: it holds %s",
             invocation->config.token ? "your token" : "a token for every VM of this daemon");
    if (!json_true_at(invocation->flags, "no-browser"))
        log_error(console_browser_open(link));
    return NULL;
}

/*
 * A front that the daemon remembers may have gone, and another user may have its port by now. So
 * this one is always our own. It has no `url`, which would replace that of the daemon's shares.
 */
static struct error *plan_front(const struct invocation *invocation, struct front_plan *plan,
                                char **origin)
{
    const struct client_config *daemon = &invocation->config;
    int64_t port = json_integer_at(invocation->flags, "port", 0);
    struct tcp_endpoint endpoint = {"127.0.0.1"};
    if (port < 0 || port > UINT16_MAX)
        return error_input("usage", "--port is from 1 to 65535");
    snprintf(endpoint.port, sizeof endpoint.port, "%d", (int)port);
    plan->daemon = plan->hosts = daemon;
    plan->host_count = !daemon->socket_path;
    TRY(tcp_listen(&endpoint, &plan->http_fd));
    plan->settings = json_pack("{s:s, s:o, s:s*, s:s*}", "scheme", "http", "domain",
                               json_sprintf("localhost:%s", endpoint.port), "daemon_host",
                               daemon->socket_path ? NULL : daemon->endpoint.host, "authorities",
                               daemon->authorities);
    *origin = text_format("http://127.0.0.1:%s", endpoint.port);
    return plan->settings && *origin ? NULL : error_no_memory();
}

static struct error *revoke_token(const struct invocation *invocation, const json_t *token)
{
    /* A new connection, since the daemon may have restarted in the meantime. */
    AUTO(client_free) struct client *client = NULL;
    const char *id = json_text_at(token, "id") ?: "";
    TRY(client_new(&invocation->config, &client));
    return error_wrap(client_call(client, "DELETE", NULL, NULL, "/v1/tokens/%s", id),
                      "revoke the token %s", id);
}

static struct error *serve_until_signal(const struct invocation *invocation, int signal_fd)
{
    /* It lasts as long as the process, as do the threads that use it. */
    static struct front_plan plan;
    AUTO_FREE char *origin = NULL;
    AUTO_JSON json_t *token = NULL;
    plan = (struct front_plan){.ssh_fd = -1, .signal_fd = signal_fd};
    TRY(plan_front(invocation, &plan, &origin));
    TRY(find_token(invocation, &token));
    struct error *error = offer_link(invocation, origin, token);
    if (!error) {
        log_line("serving the console until Ctrl-C");
        error = front_supervise(&plan);
    }
    int status = error ? EXIT_FAILURE : EXIT_SUCCESS;
    log_error(error);
    if (!invocation->config.token && (error = revoke_token(invocation, token))) {
        status = EXIT_FAILURE;
        log_error(error);
    }
    /* Not a return, which would free what those threads use. */
    _exit(status);
}

static struct error *console(struct invocation *invocation)
{
    const char *front = json_text_at(invocation->flags, "front");
    bool has_port = json_object_get(invocation->flags, "port");
    if (front && has_port)
        return error_input("usage", "give --front or --port, not both");
    AUTO_CLOSE int signal_fd = -1;
    TRY(session_catch_signals(&signal_fd));
    client_set_interrupt(invocation->client, signal_fd);
    if (!front && !has_port && invocation->config.url && serves_console(invocation->client))
        front = invocation->config.url;
    if (!front)
        return serve_until_signal(invocation, signal_fd);
    AUTO_FREE char *origin = NULL;
    AUTO_JSON json_t *token = NULL;
    TRY(read_front_url(front, &origin));
    TRY(find_token(invocation, &token));
    if (!invocation->config.token)
        log_line("to end the link early: cloche token revoke %s", json_text_at(token, "id") ?: "");
    return offer_link(invocation, origin, token);
}

const struct verb verb_console = {
    .name = "console",
    .summary = "Open the web console: VMs, snapshots, terminals, network logs and approvals",
    .details =
        "It prints a link, opens it if there is a browser, and serves the console until Ctrl-C.\n"
        "If --front or --url names a running `cloche front`, the link leads there instead.\n"
        "The link holds your token. For the operator, it holds a new one that sees every VM.",
    .examples = "cloche console\n"
                "cloche console --front https://example.com --ttl 1h",
    .flags = {console_flags, client_flags},
    .run = console,
};
