#include "api/front/web/terminal.h"

#include <errno.h>

#include "api/front/core/command.h"
#include "api/front/web/websocket.h"
#include "base/text.h"

/* A browser can set no header on a WebSocket but the list of its subprotocols. */
#define PROTOCOL "cloche"
#define TOKEN_PROTOCOL "cloche.token."

struct terminal {
    struct command *command;
    struct websocket *socket;
    struct fiber *output;
};

static struct error *take_message(void *context, bool is_text, struct span message)
{
    const struct terminal *terminal = context;
    AUTO_JSON json_t *size = NULL;
    if (is_text)
        TRY(parse_json_object(message, &size));
    AUTO(error_free)
    struct error *error = is_text
                              ? command_control(terminal->command, "resize", TAKE(size))
                              : command_control(terminal->command, "stdin",
                                                json_pack("{s:o, s:s}", "data",
                                                          json_from_bytes(message, ENCODING_BASE64),
                                                          "encoding", "base64"));
    /* Its last output and its exit are still on their way. */
    return command_has_ended(error) ? NULL : TAKE(error);
}

/* Takes over `event`. */
static struct error *send_last(struct websocket *socket, json_t *event)
{
    AUTO_JSON json_t *owned = event;
    AUTO_FREE char *text = json_dumps(owned, JSON_COMPACT);
    TRY(text ? websocket_send(socket, true, (struct span){(const uint8_t *)text, strlen(text)})
             : error_no_memory());
    return websocket_close(socket);
}

static struct error *send_error(struct websocket *socket, struct error *error)
{
    AUTO(error_free) struct error *owned = error;
    return owned ? send_last(socket,
                             json_pack("{s:s, s:{s:s, s:o}}", "type", "error", "error", "code",
                                       owned->code, "message", json_from_text(owned->message)))
                 : NULL;
}

static struct error *carry_input(void *argument)
{
    struct terminal *terminal = argument;
    struct error *error =
        send_error(terminal->socket, websocket_receive(terminal->socket, take_message, terminal));
    fiber_cancel(terminal->output);
    return error;
}

static struct error *carry_output(struct terminal *terminal)
{
    AUTO_COMMAND_EVENT struct command_event event = {0};
    for (struct span bytes;;) {
        TRY(command_next(terminal->command, NO_DEADLINE, &event));
        if (event.type == COMMAND_EXIT)
            return send_last(terminal->socket, TAKE(event.fields));
        TRY(command_event_bytes(&event, &bytes));
        TRY(websocket_send(terminal->socket, false, bytes));
    }
}

static struct error *describe_shell(struct exchange *exchange, json_t **exec)
{
    uint64_t rows = 24, columns = 80;
    TRY(exchange_parse_query(exchange));
    TRY(exchange_number(exchange, "rows", &rows));
    TRY(exchange_number(exchange, "cols", &columns));
    *exec =
        json_pack("{s:b, s:I, s:I, s:{s:s}, s:s*, s:s*}", "pty", true, "rows", (json_int_t)rows,
                  "cols", (json_int_t)columns, "env", "TERM", "xterm-256color", "user",
                  exchange_parameter(exchange, "user"), "cwd", exchange_parameter(exchange, "cwd"));
    return NULL;
}

static char *copy_token(const struct exchange *exchange)
{
    const char *offered =
        strstr(http_header(exchange->http, "Sec-WebSocket-Protocol") ?: "", TOKEN_PROTOCOL);
    const char *token = offered ? offered + strlen(TOKEN_PROTOCOL) : exchange_bearer(exchange);
    return token ? strndup(token, strcspn(token, ", ")) : NULL;
}

struct error *terminal_serve(struct exchange *exchange, struct span vm)
{
    AUTO_FREE char *token = copy_token(exchange), *name = NULL;
    struct caller caller = caller_with_token(exchange->client, token);
    AUTO_JSON json_t *exec = NULL;
    TRY(websocket_check(exchange));
    TRY(url_decode(vm, false, &name));
    TRY(describe_shell(exchange, &exec));

    AUTO_COMMAND struct command command = {0};
    AUTO(websocket_free) struct websocket *socket = NULL;
    AUTO(error_free)
    struct error *refusal = command_start_shell(&caller, name, NULL, TAKE(exec), &command);
    /* A browser's script cannot read the answer to a failed handshake, so it may ask for this. */
    bool wants_message = text_equal(exchange_parameter(exchange, "errors") ?: "", "message");
    if (refusal && (!wants_message || refusal->errnum == ECANCELED))
        return TAKE(refusal);
    bool has_protocols = http_header(exchange->http, "Sec-WebSocket-Protocol");
    TRY(websocket_accept(exchange, has_protocols ? PROTOCOL : NULL, &socket));
    if (refusal)
        return send_error(socket, TAKE(refusal));
    struct terminal terminal = {&command, socket, fiber_self()};
    AUTO_TASK struct task input = {0};
    TRY(fiber_start(&input, carry_input, &terminal));
    return send_error(socket, carry_output(&terminal));
}
