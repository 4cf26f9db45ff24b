#include "api/cli/session.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>

#include "api/cli/input_relay.h"
#include "api/cli/table.h"
#include "api/client/event_reader.h"
#include "base/log.h"
#include "base/text.h"

const struct flag command_flags[] = {
    {"interactive", 'i', FLAG_SWITCH, NULL, "pass standard input on", "stdin_open"},
    {"tty", 't', FLAG_SWITCH, NULL, "give the command a terminal", "pty"},
    {"cwd", 'w', FLAG_TEXT, "DIR", "its working directory in the guest", "cwd"},
    {"user", 'u', FLAG_TEXT, "USER[:GROUP]", "run it as this user", "user"},
    SERVICE_FLAG,
    {"timeout", 0, FLAG_MILLISECONDS, "TIME", "kill it and its children after this long"},
    {0},
};

struct session {
    struct client *client;
    const char *vm;
    int signal_fd; /* or -1 */
    bool passes_input, has_terminal;
    struct input_relay *input_relay;
    int exit_code; /* -1 until it is known */
};

struct error *session_request(const struct invocation *invocation, char **words, json_t **request)
{
    AUTO_JSON json_t *new =
        json_pack("{s:[], s:O*}", "argv", "env", json_object_get(invocation->flags, "env"));
    TRY(new ? flags_to_fields(invocation, command_flags, new) : error_no_memory());
    for (; *words; words++)
        if (json_array_append_new(json_object_get(new, "argv"), json_string(*words)) < 0)
            return error_input("usage", "an argument of the command is not UTF-8");
    int64_t timeout_ms = json_integer_at(invocation->flags, "timeout", 0);
    if (timeout_ms)
        TRY(json_put(new, "timeout_ms", json_integer(timeout_ms)));
    if (json_true_at(new, "pty"))
        TRY(terminal_add_size(new));
    *request = TAKE(new);
    return NULL;
}

struct error *session_catch_signals(int *fd)
{
    sigset_t endings;
    sigemptyset(&endings);
    sigaddset(&endings, SIGINT);
    sigaddset(&endings, SIGTERM);
    struct sigaction hang_up;
    if (sigaction(SIGHUP, NULL, &hang_up) == 0 && hang_up.sa_handler != SIG_IGN) /* nohup */
        sigaddset(&endings, SIGHUP);
    sigprocmask(SIG_BLOCK, &endings, NULL);
    signal(SIGPIPE, SIG_IGN);
    *fd = signalfd(-1, &endings, SFD_CLOEXEC | SFD_NONBLOCK);
    return *fd < 0 ? error_host(errno, "catch signals") : NULL;
}

struct error *session_signal_to_exit_code(struct invocation *invocation, int signal_fd,
                                          struct error *error)
{
    struct signalfd_siginfo caught = {.ssi_signo = SIGPIPE};
    if (!error || (error->errnum != EPIPE && read(signal_fd, &caught, sizeof caught) < 0))
        return error;
    invocation->exit_code = 128 + (int)caught.ssi_signo;
    error_free(error);
    return NULL;
}

/* Writes only what cannot block, so that a signal is noticed even if nobody reads our output. */
static struct error *print_data(const struct session *session, const json_t *event, int fd)
{
    AUTO_BUFFER struct buffer storage = {0};
    struct span bytes;
    TRY(json_to_bytes(json_object_get(event, "data"), ENCODING_BASE64, &storage, &bytes));
    while (bytes.size) {
        struct pollfd fds[] = {{fd, POLLOUT, 0}, {session->signal_fd, POLLIN, 0}};
        poll(fds, ARRAY_SIZE(fds), -1);
        if (fds[1].revents)
            return error_input("interrupted", "interrupted");
        ssize_t count = write(fd, bytes.data, MIN(bytes.size, PIPE_BUF));
        if (count < 0 && errno != EAGAIN && errno != EINTR)
            return error_host(errno, "write the command's output");
        span_advance(&bytes, (size_t)MAX(count, 0));
    }
    return NULL;
}

static struct error *handle_event(void *context, json_t *event)
{
    struct session *session = context;
    const char *type = json_text_at(event, "type");
    const json_t *error = json_object_get(event, "error");
    if (!type)
        return error_host(0, "the daemon sent an event that has no type");
    if (text_equal(type, "stdout") || text_equal(type, "stderr"))
        return print_data(session, event,
                          text_equal(type, "stdout") ? STDOUT_FILENO : STDERR_FILENO);
    if (text_equal(type, "start") && (session->passes_input || session->has_terminal))
        return input_relay_start(
            &(struct input_relay_settings){client_get_config(session->client), session->vm,
                                           json_text_at(event, "id"), session->passes_input,
                                           session->has_terminal},
            &session->input_relay);
    if (text_equal(type, "dropped"))
        log_line("%lld bytes of output are no longer kept",
                 (long long)json_integer_at(event, "bytes", 0));
    if (text_equal(type, "exit"))
        session->exit_code = (int)json_integer_at(event, "exit_code", -1);
    if (json_true_at(event, "timed_out"))
        log_line("the command timed out");
    if (error)
        return error_input(json_text_at(error, "code"), "%s", json_text_at(error, "message"));
    return NULL;
}

/* Takes ownership of `error`, which is the result of the session's transfer. */
static struct error *end_session(struct session *session, struct error *error)
{
    input_relay_stop(session->input_relay);
    if (!error && session->exit_code < 0)
        return error_host(0, "the daemon broke off before the command's end");
    return error;
}

struct error *session_stream(struct client *client, const char *vm, json_t *request, int signal_fd,
                             int *exit_code)
{
    struct session session = {client,
                              vm,
                              signal_fd,
                              json_true_at(request, "stdin_open"),
                              json_true_at(request, "pty"),
                              .exit_code = -1};
    AUTO_EVENT_READER struct event_reader reader = {handle_event, &session};
    struct transfer exec = {"POST", request, NDJSON, .download = event_reader_take,
                            .download_context = &reader};
    TRY(json_put(request, "encoding", json_string("base64")));
    TRY(end_session(&session, client_transfer(client, &exec, "/v1/vms/%s/exec", vm)));
    *exit_code = session.exit_code;
    return NULL;
}

static struct error *exec_buffered(struct client *client, const char *vm, json_t *request,
                                   int *exit_code, json_t **result)
{
    if (json_true_at(request, "stdin_open"))
        return error_input("usage", "--json and --interactive exclude each other");
    TRY(client_call(client, "POST", request, result, "/v1/vms/%s/exec", vm));
    *exit_code = (int)json_integer_at(*result, "exit_code", EXIT_CLOCHE_FAILED);
    return NULL;
}

struct error *session_collect(struct invocation *invocation, const char *vm, json_t *request,
                              int signal_fd, json_t **result)
{
    client_set_interrupt(invocation->client, signal_fd);
    struct error *error =
        json_true_at(invocation->flags, "json")
            ? exec_buffered(invocation->client, vm, request, &invocation->exit_code, result)
            : session_stream(invocation->client, vm, request, signal_fd, &invocation->exit_code);
    client_set_interrupt(invocation->client, -1);
    if (error && text_equal(error->code, "command_not_found"))
        invocation->exit_code = EXIT_NOT_FOUND;
    if (error &&
        (text_equal(error->code, "permission_denied") || text_equal(error->code, "cannot_start")))
        invocation->exit_code = EXIT_CANNOT_RUN;
    return session_signal_to_exit_code(invocation, signal_fd, error);
}

struct error *session_run(struct invocation *invocation, const char *vm, json_t *request,
                          int signal_fd)
{
    AUTO_JSON json_t *result = NULL;
    TRY(session_collect(invocation, vm, request, signal_fd, &result));
    if (result)
        print_json(result);
    return NULL;
}

struct error *session_follow(struct client *client, const char *vm, const char *process,
                             int64_t offset)
{
    struct session session = {client, vm, .signal_fd = -1, .exit_code = -1};
    AUTO_EVENT_READER struct event_reader reader = {handle_event, &session};
    AUTO_JSON json_t *query =
        json_pack("{s:s, s:I}", "encoding", "base64", "offset", (json_int_t)offset);
    struct transfer output = {
        "GET",         NULL, NDJSON, .download = event_reader_take, .download_context = &reader,
        .query = query};
    return end_session(
        &session, client_transfer(client, &output, "/v1/vms/%s/processes/%s/output", vm, process));
}

struct error *session_detach(struct client *client, const char *vm, json_t *request,
                             json_t **process)
{
    TRY(json_put(request, "stdin_open", json_boolean(json_true_at(request, "stdin_open"))));
    return client_call(client, "POST", request, process, "/v1/vms/%s/processes", vm);
}
