#include "rootfs/agent/spawn.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include "base/text.h"
#include "rootfs/agent/bad_program.h"

#define DEFAULT_PATH "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define CHILD_STACK_BYTES (16 * KIB)

enum step {
    STEP_NONE,
    STEP_SET_UP,
    STEP_DIRECTORY,
    STEP_EXEC,
};

struct child {
    const struct spawn *settings;
    const char **arguments;
    const char **variables;
    const char *search_path;
    enum step failed_step; /* written by the child */
    int errnum;
    struct program_start program; /* of a file that is there, and does not run */
};

static size_t count_texts(const struct message *message, enum tag tag)
{
    size_t count = 0;
    for (struct span rest = message->fields; message_next_text(&rest, tag);)
        count++;
    return count;
}

/* `variables` ends with NULL and has room for one more. */
static void set_variable(const char **variables, const char *assignment)
{
    size_t name_length = strcspn(assignment, "=");
    while (*variables && strncmp(*variables, assignment, name_length + 1) != 0)
        variables++;
    *variables = assignment;
}

static void set_variables(const char **variables, const struct message *message)
{
    struct span rest = message->fields;
    for (const char *assignment; (assignment = message_next_text(&rest, TAG_VARIABLE));)
        set_variable(variables, assignment);
}

/* Returns only on failure, with errno set. */
static void exec_file(struct child *child, const char *path)
{
    /* Most commands are the system's own, and need not pay for a look before they start. */
    bool is_systems = text_after(path, "/bin/") || text_after(path, "/usr/bin/");
    if (!is_systems)
        program_start_read(path, &child->program);
    errno = ENOENT;
    if (!program_start_misleads_env(&child->program))
        execve(path, (char **)child->arguments, (char **)child->variables);
    int errnum = errno;
    if (is_systems && (errnum == ENOENT || errnum == ENOEXEC))
        program_start_read(path, &child->program);
    errno = errnum;
}

/* Returns only on failure, with the errno that best explains it. */
static void exec_on_path(struct child *child)
{
    const char *name = child->arguments[0];
    if (strchr(name, '/')) {
        exec_file(child, name);
        return;
    }
    int cause = ENOENT;
    size_t name_size = strlen(name) + 1;
    for (const char *entry = child->search_path, *end = entry; *end && *name; entry = end + 1) {
        char path[PATH_MAX];
        end = strchrnul(entry, ':');
        if ((size_t)(end - entry) + 1 + name_size > sizeof path)
            continue;
        char *tail = mempcpy(path, entry, (size_t)(end - entry));
        if (end > entry)
            *tail++ = '/';
        memcpy(tail, name, name_size);
        exec_file(child, path);
        if (errno != ENOENT && errno != ENOTDIR)
            cause = errno;
        if ((cause != ENOENT && cause != EACCES) || program_start_misleads_env(&child->program))
            break;
    }
    errno = cause;
}

static int set_up_child(const struct spawn *settings)
{
    if (write(settings->cgroup_procs_fd, "0", 1) < 0 || setsid() < 0)
        return -1;
    for (int fd = 0; fd < 3; fd++)
        if (dup2(settings->stdio[fd], fd) < 0)
            return -1;
    if (settings->terminal && ioctl(STDIN_FILENO, TIOCSCTTY, 0) < 0)
        return -1;
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    if (settings->context->container && container_join(settings->context->container) < 0)
        return -1;
    return user_become(&settings->context->user);
}

/* Shares memory with a running agent: it may make system calls, but take no lock. */
static int run_child(void *argument)
{
    struct child *child = argument;
    if (set_up_child(child->settings) < 0) {
        child->failed_step = STEP_SET_UP;
    } else if (chdir(child->settings->context->path) < 0) {
        child->failed_step = STEP_DIRECTORY;
    } else {
        shell_script_warn_of_crlf(child->arguments);
        exec_on_path(child);
        child->failed_step = STEP_EXEC;
    }
    child->errnum = errno;
    return 127;
}

static struct error *explain(const struct child *child)
{
    const char *name = child->arguments[0], *cause = strerror(child->errnum);
    bool missing = child->errnum == ENOENT || child->errnum == ENOTDIR;
    bool denied = child->errnum == EACCES || child->errnum == EPERM;
    if (child->failed_step == STEP_DIRECTORY)
        return error_input(denied ? "permission_denied" : "cwd_not_found",
                           "enter the directory \"%s\": %s", child->settings->context->path, cause);
    if (child->failed_step == STEP_EXEC)
        TRY(program_start_explain(&child->program, name, child->errnum));
    if (child->failed_step == STEP_EXEC && missing && !strchr(name, '/'))
        return error_input("command_not_found", "no command \"%s\" on the PATH %s", name,
                           child->search_path);
    if (child->failed_step == STEP_EXEC && (missing || denied))
        return error_input(missing ? "command_not_found" : "permission_denied", "run \"%s\": %s",
                           name, cause);
    return error_input("cannot_start", "start \"%s\": %s", name, cause);
}

static struct error *start(struct child *child, pid_t *pid)
{
    _Alignas(16) char stack[CHILD_STACK_BYTES];
    for (const char **variable = child->variables; *variable && !child->search_path; variable++)
        child->search_path = text_after(*variable, "PATH=");
    /* A process cannot change its PID namespace, but only that of its children. */
    const struct container *container = child->settings->context->container;
    if ((container && container_use_namespace(container, CLONE_NEWPID) < 0) ||
        clone(run_child, stack + sizeof stack,
              CLONE_VM | CLONE_VFORK | CLONE_PARENT_SETTID | SIGCHLD, child, pid) < 0) {
        child->failed_step = STEP_SET_UP;
        child->errnum = errno;
    }
    if (container)
        container_use_namespace(NULL, CLONE_NEWPID);
    return child->failed_step ? explain(child) : NULL;
}

struct error *spawn(const struct spawn *settings, pid_t *pid)
{
    const struct message *request = settings->request, *defaults = &settings->context->defaults;
    const char *host_name = message_text(defaults, TAG_HOST_NAME);
    char home[sizeof "HOME=" + sizeof settings->context->user.home];
    char host[sizeof "HOSTNAME=" + HOST_NAME_MAX];
    stpcpy(stpcpy(home, "HOME="), settings->context->user.home);
    snprintf(host, sizeof host, "HOSTNAME=%s", host_name ? host_name : "");
    const char *standard[] = {DEFAULT_PATH, home, host, settings->terminal ? "TERM=xterm" : NULL};

    size_t argument_count = count_texts(request, TAG_ARGUMENT);
    size_t variable_count = ARRAY_SIZE(standard) + count_texts(defaults, TAG_VARIABLE) +
                            count_texts(request, TAG_VARIABLE);
    if (!argument_count)
        return error_input("command_not_found", "no command was given");
    AUTO_FREE const char **arguments = calloc(argument_count + 1, sizeof *arguments);
    AUTO_FREE const char **variables = calloc(variable_count + 1, sizeof *variables);
    if (!arguments || !variables)
        return error_no_memory();

    struct span rest = request->fields;
    for (size_t i = 0; i < argument_count; i++)
        arguments[i] = message_next_text(&rest, TAG_ARGUMENT);
    memcpy(variables, standard, sizeof standard);
    set_variables(variables, defaults);
    set_variables(variables, request);
    return start(&(struct child){settings, arguments, variables}, pid);
}
