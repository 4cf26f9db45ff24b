#include <arpa/inet.h>
#include <ctype.h>
#include <signal.h>

#include "api/cli/client_flags.h"
#include "api/cli/front_pull.h"
#include "api/cli/front_supervisor.h"
#include "api/cli/locations.h"
#include "api/cli/session.h"
#include "api/cli/verbs.h"
#include "api/common/tls.h"
#include "api/front/protocol.h"
#include "base/log.h"
#include "base/text.h"
#include "base/tree.h"

#define DEFAULT_LISTEN "127.0.0.1:8080"

static const struct flag front_flags[] = {
    {"listen", 0, FLAG_TEXT, "HOST:PORT", "for HTTP (default: " DEFAULT_LISTEN ")"},
    {"ssh", 0, FLAG_TEXT, "HOST:PORT", "also serve SSH there"},
    {"domain", 0, FLAG_TEXT, "NAME[:PORT]", "by which clients reach it (default: localhost)"},
    {"tls-cert", 0, FLAG_PATH, "FILE",
     "for that name and *.NAME; it is read again when it changes"},
    {"tls-key", 0, FLAG_PATH, "FILE", "its key"},
    {"ssh-host-key", 0, FLAG_PATH, "FILE",
     "made if it is missing (default: in the state directory)"},
    {"idle", 0, FLAG_SECONDS, "TIME", "suspend E2B's sandboxes while they are idle for so long"},
    {"registry", 0, FLAG_LIST, "HOST", "E2B's templates may pull images from it; repeatable"},
    {"socket", 0, FLAG_TEXT, "PATH", "the daemon's socket (default: as for other commands)"},
    {"host", 0, FLAG_LIST, "URL",
     "or daemons' HTTPS listeners, at each address of the name; repeatable"},
    {"cacert", 0, FLAG_PATH, "FILE", "the authority to trust there (default: $CLOCHE_CACERT)"},
    {"token-file", 0, FLAG_PATH, "FILE", "for SSH there: a token with the scope ssh"},
    {0},
};

static bool is_on_loopback(int fd)
{
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } address = {0};
    getsockname(fd, &address.any, &(socklen_t){sizeof address});
    return address.any.sa_family == AF_INET
               ? ntohl(address.v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET
               : IN6_IS_ADDR_LOOPBACK(&address.v6.sin6_addr);
}

static struct error *listen_at(const char *flag, const char *address, struct tcp_endpoint *endpoint,
                               int *fd)
{
    TRY(error_wrap(tcp_endpoint_parse(address, NULL, endpoint), "%s", flag));
    return tcp_listen(endpoint, fd);
}

static struct error *check_tls(const struct front_plan *plan, const json_t *flags)
{
    AUTO(SSL_CTX_free) SSL_CTX *context = NULL;
    if (!plan->certificate && !plan->key)
        return is_on_loopback(plan->http_fd)
                   ? NULL
                   : error_input("usage", "plain HTTP is served on loopback only: give --domain, "
                                          "--tls-cert and --tls-key");
    if (!plan->certificate || !plan->key || !json_text_at(flags, "domain"))
        return error_input("usage", "--tls-cert, --tls-key and --domain go together");
    return tls_server_context(plan->certificate, plan->key, &context);
}

static bool is_localhost(const char *name)
{
    const char *last = strrchr(name, '.');
    return text_equal(last ? last + 1 : name, "localhost");
}

/* A front without TLS that has a real domain stands behind something that ends TLS for it. */
static struct error *describe_address(const struct front_plan *plan, const char *given,
                                      const char *own_port, json_t *settings)
{
    struct tcp_endpoint domain;
    AUTO(error_free) struct error *fault = tcp_endpoint_parse(given, "0", &domain);
    for (char *letter = domain.host; !fault && *letter; letter++)
        *letter = (char)tolower((uint8_t)*letter);
    if (fault || domain.host[strspn(domain.host, "abcdefghijklmnopqrstuvwxyz0123456789-.")] ||
        inet_pton(AF_INET, domain.host, &(struct in_addr){0}) == 1)
        return error_input("usage", "--domain takes a name such as example.com, not \"%s\"", given);
    bool is_direct = plan->certificate || is_localhost(domain.host);
    bool is_secure = plan->certificate || !is_direct;
    const char *usual = is_secure ? "443" : "80";
    const char *port = !text_equal(domain.port, "0") ? domain.port : is_direct ? own_port : usual;
    TRY(json_put(settings, "scheme", json_string(is_secure ? "https" : "http")));
    return json_put(settings, "domain",
                    text_equal(port, usual) ? json_string(domain.host)
                                            : json_sprintf("%s:%s", domain.host, port));
}

static struct error *prepare_ssh(const json_t *flags, json_t *settings, int *fd)
{
    struct tcp_endpoint endpoint;
    AUTO_FREE char *state = location_of_state(NULL);
    AUTO_FREE char *usual = state ? text_format("%s/ssh-host-key", state) : NULL;
    const char *key = json_text_at(flags, "ssh-host-key") ?: usual;
    TRY(json_put(settings, "ssh_host_key", json_string(key)));
    make_parents(key, 0700);
    TRY(listen_at("--ssh", json_text_at(flags, "ssh"), &endpoint, fd));
    log_line("serving SSH on %s port %s", endpoint.host, endpoint.port);
    return NULL;
}

static struct error *list_hosts(const json_t *urls, struct front_plan *plan)
{
    size_t count = MAX(json_array_size(urls), 1);
    if (count > FRONT_HOSTS_MAX)
        return error_input("usage", "--host may be given up to %d times", FRONT_HOSTS_MAX);
    struct client_config *hosts = calloc(count, sizeof *hosts);
    if (!(plan->hosts = hosts))
        return error_no_memory();
    hosts[0] = *plan->daemon;
    for (size_t i = 1; i < count; i++)
        TRY(client_config_set_url(&hosts[i], json_string_value(json_array_get(urls, i))));
    plan->host_count = count;
    return NULL;
}

static struct error *find_daemon(struct invocation *invocation, struct front_plan *plan,
                                 json_t *settings)
{
    struct client_config *config = &invocation->config;
    json_t *urls = json_object_get(invocation->flags, "host"), *host = json_array_get(urls, 0);
    if (host)
        TRY(json_put(invocation->flags, "url", json_incref(host)));
    TRY(client_config_from_flags(invocation->flags, config));
    if (config->socket_path)
        return NULL;
    if (json_object_get(invocation->flags, "ssh") && !config->token)
        return error_input("usage",
                           "--ssh with --host needs --token-file: a token with the scope ssh");
    if (config->authorities)
        TRY(json_put(settings, "authorities", json_string(config->authorities)));
    TRY(list_hosts(urls, plan));
    TRY(json_put(settings, "several_hosts", json_boolean(plan->host_count > 1)));
    return json_put(settings, "daemon_host", json_string(config->endpoint.host));
}

/* A daemon that is not there yet may come later. The program itself greets those with a URL. */
static void greet_daemon(const struct front_plan *plan)
{
    AUTO_CLOSE int fd = -1;
    if (plan->daemon->socket_path)
        log_error(front_connect(plan, &fd));
}

static struct error *front(struct invocation *invocation)
{
    /* It lasts as long as the process, as do the threads that use it. */
    static struct front_plan plan;
    const json_t *flags = invocation->flags;
    struct tcp_endpoint endpoint;
    json_t *settings = json_pack("{s:b, s:I}", "tls", json_object_get(flags, "tls-cert") != NULL,
                                 "idle_s", (json_int_t)json_integer_at(flags, "idle", 0));
    plan = (struct front_plan){
        .daemon = &invocation->config,
        .certificate = json_text_at(flags, "tls-cert"),
        .key = json_text_at(flags, "tls-key"),
        .ssh_fd = -1,
        .settings = settings,
        .registries = json_object_get(flags, "registry"),
    };
    signal(SIGPIPE, SIG_IGN);
    TRY(session_catch_signals(&plan.signal_fd));
    TRY(find_daemon(invocation, &plan, settings));
    TRY(listen_at("--listen", json_text_at(flags, "listen") ?: DEFAULT_LISTEN, &endpoint,
                  &plan.http_fd));
    TRY(check_tls(&plan, flags));
    TRY(describe_address(&plan, json_text_at(flags, "domain") ?: "localhost", endpoint.port,
                         settings));
    plan.url =
        text_format("%s://%s", json_text_at(settings, "scheme"), json_text_at(settings, "domain"));
    if (!plan.url)
        return error_no_memory();
    if (json_object_get(flags, "ssh"))
        TRY(prepare_ssh(flags, settings, &plan.ssh_fd));
    greet_daemon(&plan);
    log_line("serving %s on %s port %s", plan.url, endpoint.host, endpoint.port);
    TRY(front_supervise(&plan));
    front_pulls_await_end();
    /* Not a return, which would free what those threads use. */
    _exit(EXIT_SUCCESS);
}

const struct verb verb_front = {
    .name = "front",
    .summary = "Serve E2B's API, the URLs of shared ports, SSH and the web console",
    .details =
        "It keeps nothing, and acts with the token of each of its clients. For E2B's SDKs, set\n"
        "E2B_API_URL and E2B_SANDBOX_URL to its URL, and E2B_API_KEY to a token.",
    .examples =
        "cloche front --ssh 127.0.0.1:2222\n"
        "cloche front --listen 0.0.0.0:443 --domain example.com --tls-cert c.pem --tls-key k.pem\n"
        "cloche front --host https://hosts.example.com:8443 --cacert authority.pem",
    .flags = {front_flags},
    .run = front,
};
