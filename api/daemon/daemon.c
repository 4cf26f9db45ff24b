#include "api/daemon/daemon.h"

#include <signal.h>
#include <sys/resource.h>

#include "api/daemon/handover.h"
#include "api/daemon/janitor.h"
#include "api/daemon/server.h"
#include "base/log.h"
#include "base/thread.h"

static void raise_descriptor_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
        return;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

/* Threads inherit the mask, so only sigwait sees the signals that end the daemon. */
static sigset_t take_over_signals(void)
{
    sigset_t endings;
    sigemptyset(&endings);
    sigaddset(&endings, SIGTERM);
    sigaddset(&endings, SIGINT);
    struct sigaction hang_up;
    if (sigaction(SIGHUP, NULL, &hang_up) == 0 && hang_up.sa_handler != SIG_IGN) /* nohup */
        sigaddset(&endings, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &endings, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGIO, SIG_IGN);   /* a lease on a layer was broken */
    signal(SIGXFSZ, SIG_IGN); /* the write fails, which is enough */
    return endings;
}

/* Starts a process only to be refused, now and not at the first create. */
static struct error *check_confinement(const struct jailer *jailer)
{
    AUTO(hypervisor_release) struct hypervisor *trial = NULL;
    return jailer->required ? hypervisor_spawn(jailer, &trial) : NULL;
}

struct error *daemon_run(const char *state_dir, int listener, struct fleet_settings settings)
{
    sigset_t endings = take_over_signals();
    raise_descriptor_limit();
    json_object_seed(0);

    /* After a failure to start, the watchers of adopted VMs use both until the program exits. */
    static struct fleet fleet;
    struct store *store;
    struct server *server;
    struct janitor *janitor;
    pthread_t greeter;
    TRY(store_open(state_dir, &store));
    fleet_init(&fleet, store, settings);
    TRY(check_confinement(&fleet.jailer));
    TRY(spares_start(&fleet.jailer, settings.spares, &fleet.spares));
    TRY(working_sets_start(&fleet, settings.spares > 0, &fleet.working_sets));
    TRY(fleet_recover(&fleet));
    handover_resume(&fleet);
    TRY(thread_start(&greeter, handover_greet, &fleet));
    TRY(janitor_start(&fleet, &janitor));
    TRY(server_start(&fleet, listener, &server));

    sigwait(&endings, &(int){0});
    struct error *error = handover_close(&fleet);
    server_stop(server);
    janitor_stop(janitor);
    pthread_join(greeter, NULL);
    working_sets_stop(fleet.working_sets);
    spares_stop(fleet.spares);
    fleet_leave(&fleet);
    jailer_close(&fleet.jailer);
    log_error(layers_sync_all(store));
    store_free(store);
    return error;
}
