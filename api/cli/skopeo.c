#include "api/cli/skopeo.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/pidfd.h>
#include <sys/wait.h>

#include "base/text.h"

#define ARGUMENTS_MAX 16

const char *skopeo_image_name(const char *reference)
{
    static const char *const transports[] = {"docker://", "docker-daemon:", "containers-storage:"};
    for (size_t i = 0; i < ARRAY_SIZE(transports); i++)
        if (text_after(reference, transports[i]))
            return text_after(reference, transports[i]);
    return reference;
}

static struct error *spawn(const char *const *argv, pid_t *pid)
{
    sigset_t none;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_t actions;
    sigemptyset(&none);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    int errnum = posix_spawnp(pid, argv[0], &actions, &attributes, (char *const *)argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    if (errnum == ENOENT)
        return error_host(
            0, "pulling needs skopeo: install it, for example with `apt install skopeo`");
    return errnum ? error_host(errnum, "start skopeo") : NULL;
}

static struct error *await(pid_t pid, int signal_fd)
{
    int status;
    AUTO_CLOSE int process_fd = pidfd_open(pid, 0);
    struct pollfd events[] = {{signal_fd, POLLIN}, {process_fd, POLLIN}};
    if (process_fd >= 0 && poll(events, ARRAY_SIZE(events), -1) > 0 && events[0].revents)
        kill(pid, SIGTERM);
    if (waitpid(pid, &status, 0) < 0)
        return error_host(errno, "wait for skopeo");
    if (events[0].revents)
        return error_input("interrupted", "interrupted");
    return status
               ? error_host(0, "skopeo failed; if the registry wants a login, run `skopeo login`")
               : NULL;
}

struct error *skopeo_pull(const struct skopeo_pull *pull, int signal_fd)
{
    bool has_transport = skopeo_image_name(pull->reference) != pull->reference;
    AUTO_FREE char *source = text_format("%s%s", has_transport ? "" : "docker://", pull->reference);
    AUTO_FREE char *destination = text_format("oci:%s", pull->directory);
    if (!source || !destination)
        return error_no_memory();

    const char *argv[ARGUMENTS_MAX] = {
        "skopeo", "--override-os",      "linux", "--override-arch", pull->architecture,
        "copy",   "--remove-signatures"};
    const char **next = argv;
    while (*next)
        next++;
    if (pull->quiet)
        *next++ = "--quiet";
    if (pull->insecure)
        *next++ = "--src-tls-verify=false";
    if (pull->auth_file) {
        *next++ = "--authfile";
        *next++ = pull->auth_file;
    }
    *next++ = source;
    *next = destination;

    pid_t pid;
    TRY(spawn(argv, &pid));
    return await(pid, signal_fd);
}
