#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/statvfs.h>

#include "api/cli/gateway_flags.h"
#include "api/cli/locations.h"
#include "api/cli/serve_listeners.h"
#include "api/cli/serve_store.h"
#include "api/cli/verbs.h"
#include "api/common/assets.h"
#include "api/common/limits.h"
#include "api/daemon/bucket/s3_address.h"
#include "api/daemon/daemon.h"
#include "api/daemon/model/port_share.h"
#include "api/emulated/emulated.h"
#include "base/log.h"
#include "base/text.h"
#include "base/tree.h"

static const struct flag serve_flags[] = {
    {"socket", 0, FLAG_TEXT, "PATH", "where to listen (default: $CLOCHE_SOCKET, or the user's)"},
    {"token-socket", 0, FLAG_TEXT, "PATH", "a second socket, for every user who has a token"},
    {"listen", 0, FLAG_TEXT, "HOST:PORT", "also serve HTTPS there, to those who have a token"},
    {"tls-cert", 0, FLAG_PATH, "FILE", "for --listen: the certificate and its chain, as PEM"},
    {"tls-key", 0, FLAG_PATH, "FILE", "and its private key"},
    {"front-url", 0, FLAG_TEXT, "URL", "the base of shares' URLs (default: what the front tells)"},
    {"state-dir", 0, FLAG_TEXT, "DIR", "for images and snapshots (default: ~/.local/state/cloche)"},
    {"store", 0, FLAG_TEXT, "URL", "share s3://BUCKET/PREFIX with other hosts; reads $AWS_*"},
    {"store-timeout", 0, FLAG_SECONDS, "TIME", "give up a request to it (default: 30)"},
    {"cache-mib", 0, FLAG_MIB, "SIZE", "keep this much of it (default: a quarter of the disk)"},
    {"host-name", 0, FLAG_TEXT, "NAME", "what other hosts call this one (default: the machine's)"},
    {"advertise", 0, FLAG_TEXT, "URL", "where they reach it (default: by --listen)"},
    {"accel", 0, FLAG_TEXT, "MODE", "auto (default), kvm or emulated"},
    {"share", 0, FLAG_LIST, "PATH", "let the emulated host read this path; repeatable"},
    {"share-writable", 0, FLAG_LIST, "PATH", "and also write the files there; repeatable"},
    {"cpu", 0, FLAG_TEXT, "MODEL", "what guests see: host (default), or x86-64-v2, -v3 or -v4"},
    {"max-vms", 0, FLAG_NUMBER, "N", "refuse VMs beyond this many (default: 2048)"},
    {"max-memory-mib", 0, FLAG_MIB, "SIZE", "refuse VMs beyond this much guest memory in all"},
    {"spares", 0, FLAG_NUMBER, "N", "keep up to this many VM processes ready (default: 32)"},
    {"audit-mib", 0, FLAG_MIB, "SIZE",
     "keep this much of the audit log (default: 1g), or 0 for none"},
    {"disk-reserve-mib", 0, FLAG_MIB, "SIZE",
     "keep this much of the disk from guests (default: a 20th, up to 1g)"},
    {"scrub-mib-per-s", 0, FLAG_NUMBER, "N",
     "check stored data in the background at this rate (default: 8), or 0 for never"},
    {"client-timeout", 0, FLAG_SECONDS, "TIME", "hang up on a silent client (default: 300)"},
    {"vm-timeout", 0, FLAG_SECONDS, "TIME", "fail a VM whose process hangs (default: 60)"},
    {"on-exit", 0, FLAG_TEXT, "ACTION",
     "for the VMs at the end: suspend (default), keep or destroy"},
    {"resolver", 0, FLAG_TEXT, "ADDRESS", "the gateways' DNS server (default: /etc/resolv.conf's)"},
    {"ca-file", 0, FLAG_PATH, "FILE", "more authorities for the hosts of secrets, as PEM"},
    {"require-confinement", 0, FLAG_SWITCH, NULL,
     "refuse to run VMs that would lack a layer of it"},
    {"temporary", 0, FLAG_SWITCH, NULL,
     "start with an empty state directory, and remove it at the end"},
    {"quiet", 'q', FLAG_SWITCH, NULL, "do not announce the socket"},
    {0},
};

static struct error *choose_accelerator(const char *mode, bool *emulated)
{
    *emulated = mode && text_equal(mode, "emulated");
    if (*emulated)
        return NULL;
    bool forced = mode && text_equal(mode, "kvm");
    if (mode && !forced && !text_equal(mode, "auto"))
        return error_input("usage", "--accel is auto, kvm or emulated, not \"%s\"", mode);
    AUTO(error_free) struct error *problem = kvm_probe();

    /* A software backend boots kernels that were made for it, so the operator may insist. */
    if (problem && forced && !text_equal(problem->code, "kvm_software"))
        return error_host(0, "%s\n%s", problem->message, kvm_advice(problem));
    if (problem)
        log_line("%s", problem->message);
    *emulated = problem && !forced;
    return NULL;
}

static const char *const on_exit_names[] = {
    [ON_EXIT_SUSPEND] = "suspend", [ON_EXIT_KEEP] = "keep", [ON_EXIT_DESTROY] = "destroy"};

static struct error *choose_on_exit(const char *name, bool temporary, bool emulated,
                                    enum on_exit *action)
{
    size_t index = 0;
    if (!name)
        name = on_exit_names[temporary ? ON_EXIT_DESTROY : ON_EXIT_SUSPEND];
    while (index < ARRAY_SIZE(on_exit_names) && !text_equal(on_exit_names[index], name))
        index++;
    if (index == ARRAY_SIZE(on_exit_names))
        return error_input("usage", "--on-exit is suspend, keep or destroy, not \"%s\"", name);
    if (temporary && index != ON_EXIT_DESTROY)
        return error_input("usage", "--temporary would remove the VMs that --on-exit %s leaves",
                           name);
    if (emulated && index == ON_EXIT_KEEP)
        return error_input("usage", "--on-exit keep needs KVM: the emulated host ends with the "
                                    "daemon, and its VMs with it. Use --on-exit suspend");
    *action = (enum on_exit)index;
    return NULL;
}

static bool has_entries(const char *path)
{
    size_t count = 0;
    DIR *listing = opendir(path);
    while (listing && count < 3 && readdir(listing))
        count++;
    if (listing)
        closedir(listing);
    return count > 2; /* "." and ".." */
}

static struct error *lock_state(const char *path, bool temporary, int *fd)
{
    if (temporary && has_entries(path))
        return error_input("usage", "--temporary would remove \"%s\", which is not empty", path);
    if (make_parents(path, 0755) < 0 || make_directories(path, 0700) < 0 ||
        (*fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return error_host(errno, "make the state directory \"%s\"", path);
    if (flock(*fd, LOCK_EX | LOCK_NB) == 0)
        return NULL;
    if (errno == EWOULDBLOCK)
        return error_host(0, "another daemon is using the state directory \"%s\"", path);
    return error_host(errno, "lock the state directory \"%s\"", path);
}

/* A repeated flag's values, and a NULL. Free the array; the strings stay the flags'. */
static const char **list_of(const json_t *flags, const char *name)
{
    const json_t *values = json_object_get(flags, name);
    const char **list = calloc(json_array_size(values) + 1, sizeof *list);
    for (size_t i = 0; list && i < json_array_size(values); i++)
        list[i] = json_string_value(json_array_get(values, i));
    return list;
}

/* The inner daemon has a socket, a state directory and an accelerator of its own. */
static struct error *serve_emulated(const char *state_dir, const struct listeners *listeners,
                                    const json_t *flags, const struct settings *settings)
{
    static const char *const passed_on[] = {"cpu",
                                            "max-vms",
                                            "max-memory-mib",
                                            "spares",
                                            "client-timeout",
                                            "resolver",
                                            "audit-mib",
                                            "vm-timeout",
                                            "require-confinement",
                                            "scrub-mib-per-s",
                                            "disk-reserve-mib",
                                            "front-url",
                                            "store",
                                            "store-timeout",
                                            "cache-mib",
                                            "host-name",
                                            "advertise"};
    const char *arguments[ARRAY_SIZE(passed_on) + 4] = {"--quiet", "--on-exit",
                                                        on_exit_names[settings->on_exit]};
    AUTO_BUFFER struct buffer texts = {0};
    for (size_t i = 0; i < ARRAY_SIZE(passed_on); i++) {
        const json_t *value = json_object_get(flags, passed_on[i]);
        if (!value)
            continue;
        AUTO_FREE char *text =
            json_is_string(value) ? text_format("--%s=%s", passed_on[i], json_string_value(value))
            : json_is_integer(value)
                ? text_format("--%s=%lld", passed_on[i], json_integer_value(value))
                : text_format("--%s", passed_on[i]);
        if (!text)
            return error_no_memory();
        buffer_append(&texts, text, strlen(text) + 1);
    }
    if (texts.failed)
        return error_no_memory();
    for (size_t count = 3, offset = 0; offset < texts.size;
         offset += strlen(arguments[count++]) + 1)
        arguments[count] = (const char *)texts.data + offset;

    static const char *const file_flags[] = {"ca-file", "tls-cert", "tls-key"};
    const char *files[2 * ARRAY_SIZE(file_flags) + 1] = {0}, **next = files;
    for (size_t i = 0; i < ARRAY_SIZE(file_flags); i++) {
        if (!json_text_at(flags, file_flags[i]))
            continue;
        *next++ = file_flags[i];
        *next++ = json_text_at(flags, file_flags[i]);
    }
    AUTO_FREE const char **shares = list_of(flags, "share");
    AUTO_FREE const char **writable_shares = list_of(flags, "share-writable");
    if (!shares || !writable_shares)
        return error_no_memory();
    return emulated_serve(&(struct emulated_serve_options){
        settings->assets, state_dir, listeners->fds[LISTENER_OPERATOR],
        listeners->fds[LISTENER_TOKEN], listeners->fds[LISTENER_TLS], arguments, files, shares,
        writable_shares, settings->store ? s3_variables : NULL,
        settings->store ? unless_empty(getenv("AWS_CA_BUNDLE") ?: "") : NULL});
}

static struct error *read_numbers(const json_t *flags, struct settings *settings)
{
    int64_t timeout_s = json_integer_at(flags, "client-timeout", DEFAULT_CLIENT_TIMEOUT_S);
    if (timeout_s < 1 || timeout_s > LIMIT_CLIENT_TIMEOUT_S)
        return error_input("usage", "--client-timeout is from 1 to %d", LIMIT_CLIENT_TIMEOUT_S);
    int64_t vm_timeout_s = json_integer_at(flags, "vm-timeout", DEFAULT_VM_TIMEOUT_S);
    if (vm_timeout_s < 1 || vm_timeout_s > LIMIT_VM_TIMEOUT_S)
        return error_input("usage", "--vm-timeout is from 1 to %d", LIMIT_VM_TIMEOUT_S);
    int64_t spares = json_integer_at(flags, "spares", DEFAULT_SPARES);
    if (spares > LIMIT_SPARES)
        return error_input("usage", "--spares is from 0 to %d", LIMIT_SPARES);
    int64_t audit_mib = json_integer_at(flags, "audit-mib", DEFAULT_AUDIT_MIB);
    if (audit_mib > LIMIT_AUDIT_MIB)
        return error_input("usage", "--audit-mib is from 0 to %d", LIMIT_AUDIT_MIB);
    int64_t scrub_mib = json_integer_at(flags, "scrub-mib-per-s", DEFAULT_SCRUB_MIB_PER_S);
    if (scrub_mib > LIMIT_SCRUB_MIB_PER_S)
        return error_input("usage", "--scrub-mib-per-s is from 0 to %d", LIMIT_SCRUB_MIB_PER_S);
    settings->scrub_bytes_per_s = (uint64_t)scrub_mib * MIB;
    settings->max_vms = (uint64_t)json_integer_at(flags, "max-vms", DEFAULT_MAX_VMS);
    settings->max_memory_mib = (uint64_t)json_integer_at(flags, "max-memory-mib", 0);
    settings->client_timeout_s = (unsigned)timeout_s;
    settings->vm_timeout_s = (unsigned)vm_timeout_s;
    settings->spares = (unsigned)spares;
    settings->audit_bytes = (uint64_t)audit_mib * MIB;
    return NULL;
}

static struct error *measure_disk(int state_fd, uint64_t *bytes)
{
    struct statvfs disk;
    if (fstatvfs(state_fd, &disk) < 0)
        return error_host(errno, "ask for the size of the state directory's disk");
    *bytes = disk.f_blocks * disk.f_frsize;
    return NULL;
}

static uint64_t choose_reserve(const json_t *flags, uint64_t disk_bytes)
{
    uint64_t share_mib = MIN(disk_bytes / DEFAULT_RESERVE_SHARE / MIB, DEFAULT_RESERVE_MIB_MOST);
    return MIB * (uint64_t)json_integer_at(flags, "disk-reserve-mib", (int64_t)share_mib);
}

static struct error *serve(struct invocation *invocation)
{
    const json_t *flags = invocation->flags;
    AUTO_FREE char *socket_path = location_of_socket(json_text_at(flags, "socket"));
    AUTO_FREE char *state_dir = location_of_state(json_text_at(flags, "state-dir"));
    AUTO_FREE char *assets = NULL;
    AUTO_CLOSE int lock = -1;
    __attribute__((cleanup(serve_listeners_close))) struct serve_listeners sockets =
        SERVE_LISTENERS_CLOSED;
    __attribute__((cleanup(gateway_flags_release))) struct gateway_flags gateways = {0};
    bool emulated, temporary = json_true_at(flags, "temporary");
    if (!socket_path || !state_dir)
        return error_no_memory();
    TRY(gateway_flags_read(flags, &gateways));
    TRY(assets_find(&assets));
    struct settings settings = {
        .assets = assets,
        .cpu_model = json_text_at(flags, "cpu") ?: "host",
        .resolver = gateways.resolver,
        .server_roots = gateways.server_roots,
        .loopback = gateways.loopback,
        .front_url = json_text_at(flags, "front-url"),
        .require_confinement = json_true_at(flags, "require-confinement"),
    };
    if (settings.front_url)
        TRY(error_wrap(front_url_check(settings.front_url), "--front-url"));
    TRY(read_numbers(flags, &settings));
    TRY(serve_listeners_prepare(flags, &sockets));
    TRY(serve_store_complete(invocation->flags));
    TRY(choose_accelerator(json_text_at(flags, "accel"), &emulated));
    TRY(choose_on_exit(json_text_at(flags, "on-exit"), temporary, emulated, &settings.on_exit));
    TRY(lock_state(state_dir, temporary, &lock));
    uint64_t disk_bytes = 0;
    struct key_pin pin;
    TRY(measure_disk(lock, &disk_bytes));
    settings.disk_reserve_bytes = choose_reserve(flags, disk_bytes);
    TRY(serve_store_read(flags, sockets.listeners.tls, disk_bytes, &pin, &settings));
    TRY(serve_listeners_open(flags, socket_path, &sockets));

    struct error *error = emulated ? serve_emulated(state_dir, &sockets.listeners, flags, &settings)
                                   : daemon_run(state_dir, &sockets.listeners, &settings);
    serve_listeners_close(&sockets);
    if (temporary)
        remove_tree(state_dir);
    return error;
}

const struct verb verb_serve = {
    .name = "serve",
    .summary = "Run the daemon in the foreground",
    .details = "SIGTERM or Ctrl-C ends it. It suspends its VMs, and the next daemon resumes them.",
    .examples = "cloche serve\n"
                "cloche serve --socket cloche.sock --state-dir state --accel kvm\n"
                "cloche serve --listen 0.0.0.0:8443 --tls-cert host.pem --tls-key host.key\n"
                "cloche serve --store s3://cloche/production",
    .flags = {serve_flags},
    .run = serve,
};
