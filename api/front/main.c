/* cloche-front: E2B's API, URLs, SSH and the console. `cloche front` starts it: see protocol.h. */

#include "api/common/json.h"
#include "api/common/tls.h"
#include "api/front/core/supervisor.h"
#include "api/front/filters.h"
#include "api/front/router/hosts.h"
#include "api/front/router/router.h"
#include "api/front/server.h"
#include "api/front/ssh/server.h"
#include "base/confine.h"
#include "base/io.h"
#include "base/log.h"

struct front {
    struct settings settings;
    bool has_ssh, has_several_hosts;
};

static struct error *report_end(struct error *error)
{
    log_error(error);
    _exit(EXIT_FAILURE);
}

static struct error *accept_http(void *settings)
{
    return report_end(clients_accept(FRONT_HTTP_FD, settings, server_serve));
}

static struct error *accept_ssh(void *settings)
{
    return report_end(clients_accept(FRONT_SSH_FD, settings, ssh_server_serve));
}

static struct error *serve(void *argument)
{
    struct front *front = argument;
    if (front->settings.daemon_host)
        TRY(hosts_watch(front->settings.daemon_tls, front->has_several_hosts));
    TRY(fiber_start(NULL, accept_http, &front->settings));
    if (front->has_ssh)
        TRY(fiber_start(NULL, accept_ssh, &front->settings));
    return supervisor_await_end();
}

/* All that needs a file. */
static struct error *prepare(const json_t *given, struct front *front)
{
    const char *host_key = json_text_at(given, "ssh_host_key");
    front->has_ssh = host_key;
    front->has_several_hosts = json_true_at(given, "several_hosts");
    front->settings = (struct settings){
        .scheme = json_text_at(given, "scheme"),
        .domain = json_text_at(given, "domain"),
        .has_tls = json_true_at(given, "tls"),
        .daemon_host = json_text_at(given, "daemon_host"),
        .idle_s = json_integer_at(given, "idle_s", 0),
        .connect_router = router_connect,
    };
    OPENSSL_init_ssl(OPENSSL_INIT_LOAD_CONFIG, NULL);
    if (front->settings.daemon_host)
        TRY(tls_client_context(json_text_at(given, "authorities"), &front->settings.daemon_tls));
    return host_key ? ssh_server_prepare(host_key) : NULL;
}

static struct error *run(const char *settings)
{
    struct front front;
    struct confinement confinement;
    json_object_seed(0);
    AUTO_JSON json_t *given = json_loads(settings, 0, NULL);
    /* The second occupies a descriptor that would otherwise be mistaken for a cgroup. */
    if (!json_text_at(given, "domain") || dup2(FRONT_SUPERVISOR_FD, CONFINE_CGROUP_FD) < 0)
        return error_host(0, "this program is for `cloche front` to start");
    TRY(prepare(given, &front));
    descriptor_limit_raise();
    TRY(confine_process(CONFINE_NO_NETWORK, &confinement));
    log_set_sink(supervisor_log);
    TRY(confine_file_size(0));
    TRY(confine_thread(&filter_front));
    return fibers_run(serve, &front);
}

int main(int argc, char **argv)
{
    log_set_name("cloche");
    struct error *error = run(argc == 2 ? argv[1] : "");
    int status = error ? EXIT_FAILURE : EXIT_SUCCESS;
    log_error(error);
    /* Skip the exit handlers, whose system calls the filter forbids. */
    _exit(status);
}
