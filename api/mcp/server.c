#include "api/mcp/server.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>

#include "api/mcp/request_ids.h"
#include "api/mcp/tools.h"
#include "base/io.h"
#include "base/json_size.h"
#include "base/text.h"
#include "base/thread.h"

#define READ_BYTES (256 * KIB)

enum {
    PARSE_ERROR = -32700,
    INVALID_REQUEST = -32600,
    METHOD_NOT_FOUND = -32601,
    INVALID_PARAMS = -32602,
    INTERNAL_ERROR = -32603,
};

/*
 * The protocol versions that have an initialize handshake, oldest first. A client that asks for any
 * other is offered the last.
 */
static const char *const versions[] = {"2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"};

struct server {
    struct sandbox *sandbox;
    int interrupt_fd; /* interrupts the current tool call */
    int done_fd;      /* the worker has ended */
    pthread_mutex_t output_lock;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    json_t *queue;   /* of requests for tools/call, each as [request, its bytes in memory] */
    json_t *current; /* the one under way, or NULL */
    bool input_ended;
};

/* A failed write is ignored: mcp_serve notices the closed output. */
static void send_line(struct server *server, const struct buffer *line)
{
    HOLD(&server->output_lock);
    if (!line->failed)
        error_free(write_all(STDOUT_FILENO, line->data, line->size));
}

/* Takes ownership of `value`. */
static void reply(struct server *server, json_t *id, const char *member, json_t *value)
{
    AUTO_JSON json_t *message =
        json_pack("{s:s, s:O?, s:o}", "jsonrpc", "2.0", "id", id, member, value);
    AUTO_BUFFER struct buffer line = {0};
    json_append_line(&line, message);
    send_line(server, &line);
}

static json_t *describe_error(int code, const char *message)
{
    return json_pack("{s:i, s:o}", "code", code, "message", json_from_text(message));
}

static void reply_error(struct server *server, json_t *id, int code, const char *message)
{
    reply(server, id, "error", describe_error(code, message));
}

/* Each id goes back as the text that came, since Jansson could not hold every one. */
static void refuse_ids(struct server *server, struct request_ids *ids, int code,
                       const char *message)
{
    request_ids_finish(ids);
    AUTO_JSON json_t *error = describe_error(code, message);
    AUTO_FREE char *error_text = json_dumps(error, JSON_COMPACT);
    if (!ids->count || !error_text)
        return reply_error(server, NULL, code, message);
    AUTO_BUFFER struct buffer line = {0};
    const char *id = (const char *)ids->found.data;
    for (size_t i = 0; i < ids->count; i++, id += strlen(id) + 1) {
        buffer_append_text(&line, i ? "," : ids->is_batch ? "[" : "");
        buffer_append_text(&line, "{\"jsonrpc\":\"2.0\",\"id\":");
        buffer_append_text(&line, id);
        buffer_append_text(&line, ",\"error\":");
        buffer_append_text(&line, error_text);
        buffer_append_text(&line, "}");
    }
    buffer_append_text(&line, ids->is_batch ? "]\n" : "\n");
    send_line(server, &line);
}

static void refuse(struct server *server, struct span line, int code, const char *message)
{
    __attribute__((cleanup(request_ids_release))) struct request_ids ids = {0};
    request_ids_scan(&ids, line);
    refuse_ids(server, &ids, code, message);
}

static void call_tool(struct server *server, const json_t *request)
{
    json_t *id = json_object_get(request, "id"), *result = NULL;
    const json_t *parameters = json_object_get(request, "params");
    const char *name = json_text_at(parameters, "name");
    json_t *given = json_object_get(parameters, "arguments");
    AUTO_JSON json_t *arguments =
        given && !json_is_null(given) ? json_incref(given) : json_object();
    if (!name || !json_is_object(arguments))
        return reply_error(server, id, INVALID_PARAMS,
                           "tools/call needs a \"name\" and an object of \"arguments\"");
    AUTO(error_free) struct error *error = tools_call(server->sandbox, name, arguments, &result);
    if (!error)
        reply(server, id, "result", result);
    else if (!text_equal(error->code, "interrupted"))
        reply_error(server, id, error->kind == ERROR_INPUT ? INVALID_PARAMS : INTERNAL_ERROR,
                    error->message);
}

static json_t *queued_request(const struct server *server, size_t index)
{
    return json_array_get(json_array_get(server->queue, index), 0);
}

static json_t *take_next(struct server *server)
{
    HOLD(&server->lock);
    json_decref(TAKE(server->current));
    eventfd_read(server->interrupt_fd, &(eventfd_t){0});
    while (!json_array_size(server->queue) && !server->input_ended)
        pthread_cond_wait(&server->changed, &server->lock);
    server->current = json_incref(queued_request(server, 0));
    json_array_remove(server->queue, 0);
    return server->current;
}

static void *run_tool_calls(void *argument)
{
    struct server *server = argument;
    for (const json_t *request; (request = take_next(server));)
        call_tool(server, request);
    eventfd_write(server->done_fd, 1);
    return NULL;
}

static bool enqueue(struct server *server, json_t *request, size_t bytes)
{
    HOLD(&server->lock);
    size_t count = json_array_size(server->queue), total = bytes;
    for (size_t i = 0; i < count; i++)
        total += (size_t)json_integer_value(json_array_get(json_array_get(server->queue, i), 1));
    pthread_cond_signal(&server->changed);
    return count < MCP_QUEUE_MAX && total <= MCP_QUEUE_BYTES_MAX &&
           json_array_append_new(server->queue, json_pack("[O, I]", request, (json_int_t)bytes)) ==
               0;
}

/* Cancels the call with that id, or every call if `id` is NULL. */
static void cancel(struct server *server, const json_t *id)
{
    HOLD(&server->lock);
    for (size_t i = json_array_size(server->queue); i-- > 0;)
        if (!id || json_equal(id, json_object_get(queued_request(server, i), "id")))
            json_array_remove(server->queue, i);
    if (server->current && (!id || json_equal(id, json_object_get(server->current, "id"))))
        eventfd_write(server->interrupt_fd, 1);
}

static json_t *initialize_result(const struct sandbox *sandbox, const json_t *parameters)
{
    const char *wanted = json_text_at(parameters, "protocolVersion") ?: "";
    size_t index = 0;
    while (index + 1 < ARRAY_SIZE(versions) && !text_equal(versions[index], wanted))
        index++;
    return json_pack("{s:s, s:{s:{}}, s:{s:s, s:s}, s:s}", "protocolVersion", versions[index],
                     "capabilities", "tools", "serverInfo", "name", "cloche", "version",
                     CLOCHE_VERSION, "instructions", sandbox->network_text);
}

/* Replacing half of a character would write a byte that nobody sent. */
static const char *explain(const json_error_t *problem)
{
    return text_after(problem->text, "invalid Unicode '")
               ? "the message has a lone surrogate, which is half of a character such as an emoji; "
                 "send the whole character"
               : problem->text;
}

static void handle(struct server *server, struct span line)
{
    size_t tree_bytes = 0;
    json_skip_byte_order_mark(&line);
    AUTO(error_free) struct error *too_large = json_size_check(line, "the message", &tree_bytes);
    if (too_large)
        return refuse(server, line, INVALID_REQUEST, too_large->message);
    json_error_t problem;
    AUTO_JSON json_t *message =
        json_loadb((const char *)line.data, line.size, JSON_DECODE_ANY | JSON_ALLOW_NUL, &problem);
    json_t *id = json_object_get(message, "id");
    const json_t *parameters = json_object_get(message, "params");
    const char *method = json_text_at(message, "method");
    if (!message)
        refuse(server, line, PARSE_ERROR, explain(&problem));
    else if (json_is_array(message))
        refuse(server, line, INVALID_REQUEST,
               "send each request on a line of its own, not in a batch");
    else if (!method)
        reply_error(server, id, INVALID_REQUEST,
                    "expected one request, as an object with a \"method\"");
    else if (!id && text_equal(method, "notifications/cancelled"))
        cancel(server, json_object_get(parameters, "requestId") ?: json_null());
    else if (!id)
        return;
    else if (text_equal(method, "initialize"))
        reply(server, id, "result", initialize_result(server->sandbox, parameters));
    else if (text_equal(method, "ping"))
        reply(server, id, "result", json_object());
    else if (text_equal(method, "tools/list"))
        reply(server, id, "result", tools_list(server->sandbox));
    else if (!text_equal(method, "tools/call"))
        reply_error(server, id, METHOD_NOT_FOUND, "no such method; this server has only tools");
    else if (!enqueue(server, message, line.size + tree_bytes))
        reply_error(server, id, INTERNAL_ERROR, "too many tool calls are waiting");
}

struct input {
    struct buffer line;
    bool skipping;          /* the line is too long, and is being discarded */
    struct request_ids ids; /* of such a line */
    bool ended;
};

static void end_line(struct server *server, struct input *input)
{
    if (input->skipping || input->line.failed)
        refuse_ids(server, &input->ids, INVALID_REQUEST, "the message is over the limit of 64 MiB");
    else if (input->line.size && !(input->line.size == 1 && *input->line.data == '\r'))
        handle(server, buffer_span(&input->line));
    buffer_release(&input->line);
    request_ids_release(&input->ids);
    input->skipping = false;
}

static void add_to_line(struct input *input, struct span piece)
{
    input->skipping |= input->line.size + piece.size > MCP_MESSAGE_BYTES_MAX;
    if (!input->skipping)
        return buffer_append(&input->line, piece.data, piece.size);
    request_ids_scan(&input->ids, buffer_span(&input->line));
    request_ids_scan(&input->ids, piece);
    buffer_release(&input->line);
}

static void read_input(struct server *server, struct input *input)
{
    static uint8_t bytes[READ_BYTES];
    ssize_t count = read(STDIN_FILENO, bytes, sizeof bytes);
    input->ended = count == 0 || (count < 0 && errno != EINTR && errno != EAGAIN);
    for (struct span rest = {bytes, (size_t)MAX(count, 0)}; rest.size;) {
        const uint8_t *end = memchr(rest.data, '\n', rest.size);
        size_t length = end ? (size_t)(end - rest.data) : rest.size;
        add_to_line(input, (struct span){rest.data, length});
        span_advance(&rest, length + (end != NULL));
        if (end)
            end_line(server, input);
    }
    if (input->ended)
        end_line(server, input);
}

static void end_input(struct server *server)
{
    HOLD(&server->lock);
    server->input_ended = true;
    pthread_cond_signal(&server->changed);
}

struct error *mcp_serve(struct sandbox *sandbox, int signal_fd)
{
    AUTO_CLOSE int interrupt_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                   done_fd = eventfd(0, EFD_CLOEXEC);
    AUTO_JSON json_t *queue = json_array();
    if (interrupt_fd < 0 || done_fd < 0 || !queue)
        return error_host(errno, "set up the server");
    struct server server = {sandbox,
                            interrupt_fd,
                            done_fd,
                            PTHREAD_MUTEX_INITIALIZER,
                            PTHREAD_MUTEX_INITIALIZER,
                            PTHREAD_COND_INITIALIZER,
                            queue};
    struct input input = {0};
    pthread_t worker;
    client_set_interrupt(sandbox->client, interrupt_fd);
    TRY(thread_start(&worker, run_tool_calls, &server));
    for (;;) {
        struct pollfd fds[] = {{input.ended ? -1 : STDIN_FILENO, POLLIN, 0},
                               {STDOUT_FILENO, 0, 0},
                               {signal_fd, POLLIN, 0},
                               {done_fd, POLLIN, 0}};
        poll(fds, ARRAY_SIZE(fds), -1);
        if (fds[1].revents || fds[2].revents || fds[3].revents)
            break;
        if (fds[0].revents)
            read_input(&server, &input);
        if (input.ended)
            end_input(&server);
    }
    cancel(&server, NULL);
    end_input(&server);
    pthread_join(worker, NULL);
    buffer_release(&input.line);
    request_ids_release(&input.ids);
    return NULL;
}
