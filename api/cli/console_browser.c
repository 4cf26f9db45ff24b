#include "api/cli/console_browser.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>

#include "api/cli/locations.h"
#include "base/text.h"
#include "base/tree.h"

/* Both jobs outlive this program. The page stays for as long as a browser may take to start. */
#define OPEN_AND_REMOVE                                                                            \
    "command -v \"${1%% *}\" || exit; $1 \"$2/console.html\" & (sleep 60; rm -r \"$2\") &"

static struct error *write_page(const char *directory, const char *link)
{
    AUTO_FREE char *path = text_format("%s/console.html", directory);
    AUTO_CLOSE int fd = path ? open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600) : -1;
    return fd < 0 || dprintf(fd,
                             "<!doctype html>\n<title>Cloche</title>\n"
                             "<meta http-equiv=\"refresh\" content=\"0;url=%s\">\n",
                             link) < 0
               ? error_host(errno, "write a page in \"%s\"", directory)
               : NULL;
}

/* In a session of its own, so that Ctrl-C here does not close the browser. */
static struct error *start_browser(const char *browser, const char *directory)
{
    const char *const argv[] = {"sh", "-c", OPEN_AND_REMOVE, "sh", browser, directory, NULL};
    pid_t pid;
    sigset_t none, all;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_t actions;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSID);
    posix_spawn_file_actions_init(&actions);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0);
    posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
    int errnum = posix_spawn(&pid, "/bin/sh", &actions, &attributes, (char *const *)argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    int status = 0;
    if (errnum || TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return error_host(errnum ?: errno, "start a browser");
    return status ? error_host(ENOENT, "start the browser \"%s\"", browser) : NULL;
}

/* Every user can read a program's arguments, so the browser gets a private page that redirects. */
struct error *console_browser_open(const char *link)
{
    bool has_display = variable_unless_empty("DISPLAY") || variable_unless_empty("WAYLAND_DISPLAY");
    const char *browser = variable_unless_empty("BROWSER") ?: has_display ? "xdg-open" : NULL;
    if (!browser)
        return NULL;
    AUTO_FREE char *directory =
        text_format("%s/cloche-console-XXXXXX", variable_unless_empty("TMPDIR") ?: "/tmp");
    if (!directory || !mkdtemp(directory))
        return error_host(errno, "make a directory for the browser's page");
    struct error *error = write_page(directory, link) ?: start_browser(browser, directory);
    if (error)
        remove_tree(directory);
    return error;
}
