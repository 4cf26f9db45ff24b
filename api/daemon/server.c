#include "api/daemon/server.h"

#include <errno.h>
#include <fcntl.h>
#include <microhttpd.h>
#include <strings.h>

#include "api/daemon/bounds.h"
#include "api/daemon/idempotency.h"
#include "api/daemon/idlers.h"
#include "api/daemon/routes.h"
#include "api/daemon/upload.h"
#include "base/text.h"
#include "base/thread.h"

/* For headers and one piece of a body. The library clears it after each request. */
#define CONNECTION_MEMORY_BYTES (128 * KIB)

struct server {
    struct MHD_Daemon *library;
    struct fleet *fleet;
    struct idempotency idempotency;
    struct idlers idlers;
};

/* A request, from its headers to the end of its response. */
struct exchange {
    struct server *server;
    struct request request;
    const struct endpoint *endpoint;
    struct buffer body;
    struct error *error; /* to be answered; the rest of the body is read and dropped */
};

static enum MHD_Result add_parameter(void *argument, enum MHD_ValueKind kind, const char *name,
                                     size_t name_size, const char *value, size_t value_size)
{
    struct exchange *exchange = argument;
    if (name_size)
        exchange->error =
            fields_add_parameter(exchange->endpoint->query, exchange->request.query, name,
                                 (struct span){(const uint8_t *)value, value_size});
    return exchange->error ? MHD_NO : MHD_YES;
}

static struct error *parse_query(struct exchange *exchange)
{
    struct request *request = &exchange->request;
    request->query = json_object();
    if (!request->query)
        return error_no_memory();
    MHD_get_connection_values_n(request->connection, MHD_GET_ARGUMENT_KIND, add_parameter,
                                exchange);
    TRY(TAKE(exchange->error));
    return fields_check(exchange->endpoint->query, request->query);
}

static struct error *check_body_size(const struct endpoint *endpoint, uint64_t size)
{
    size_t limit = endpoint->body_max ? endpoint->body_max : LIMIT_BODY_BYTES;
    if (size > limit)
        return error_input("too_large", "the body is over this route's limit of %zu bytes", limit);
    return NULL;
}

static void handle_upload(void *argument)
{
    struct exchange *exchange = argument;
    exchange->error = route_handle(exchange->endpoint, &exchange->request);
}

/* All that can be done with the headers alone. */
static struct error *begin(struct exchange *exchange)
{
    struct request *request = &exchange->request;
    if (!request->path)
        return error_no_memory();
    TRY(route_find(request, &exchange->endpoint));
    TRY(parse_query(exchange));
    if (exchange->endpoint->uploads)
        return upload_start(handle_upload, exchange, &request->upload);
    uint64_t size;
    const char *length = request_header(request, MHD_HTTP_HEADER_CONTENT_LENGTH);
    return length && text_to_number(length, 10, &size) ? check_body_size(exchange->endpoint, size)
                                                       : NULL;
}

static void take_piece(struct exchange *exchange, struct span piece)
{
    if (exchange->request.upload) {
        upload_give(exchange->request.upload, piece);
    } else if (!exchange->error) {
        exchange->error = check_body_size(exchange->endpoint, exchange->body.size + piece.size);
        if (!exchange->error)
            exchange->error = request_hold(&exchange->request, piece.size);
        if (exchange->error)
            buffer_release(&exchange->body);
        else
            buffer_append(&exchange->body, piece.data, piece.size);
    }
}

static struct error *handle_json(struct exchange *exchange)
{
    const struct endpoint *endpoint = exchange->endpoint;
    struct request *request = &exchange->request;
    if (exchange->body.failed)
        return error_no_memory();
    TRY(fields_parse(endpoint->body, buffer_span(&exchange->body), &request->body));
    buffer_release(&exchange->body);
    const char *key = endpoint->creates ? request_header(request, "Idempotency-Key") : NULL;
    return key ? idempotency_handle(&exchange->server->idempotency, key, endpoint, request)
               : route_handle(endpoint, request);
}

static void end_upload(struct request *request, bool whole)
{
    if (request->upload)
        upload_end(request->upload, whole);
    request->upload = NULL;
}

static enum MHD_Result answer(struct exchange *exchange)
{
    struct request *request = &exchange->request;
    if (request->upload)
        end_upload(request, true);
    else if (!exchange->error)
        exchange->error = handle_json(exchange);

    if (exchange->error) {
        respond_error(request, TAKE(exchange->error));
    } else if (!request->response) {
        request->status = MHD_HTTP_NO_CONTENT;
        request->response = MHD_create_response_from_buffer(0, NULL, MHD_RESPMEM_PERSISTENT);
    } else if (!request->status) {
        request->status = exchange->endpoint->creates ? MHD_HTTP_CREATED : MHD_HTTP_OK;
    }
    json_decref(TAKE(request->answer));
    if (!request->response)
        return MHD_NO;
    return MHD_queue_response(request->connection, request->status, request->response);
}

/* A client that asks before it sends its body can be refused at once. Others must finish first. */
static enum MHD_Result on_headers(struct exchange *exchange)
{
    struct request *request = &exchange->request;
    struct error *error = begin(exchange);
    if (error)
        exchange->error = error;
    const char *expectation = request_header(request, MHD_HTTP_HEADER_EXPECT);
    bool settled = error || (request->upload && !upload_is_wanted(request->upload));
    if (settled && expectation && strcasecmp(expectation, "100-continue") == 0)
        return answer(exchange);
    return MHD_YES;
}

static enum MHD_Result advance(struct server *server, struct MHD_Connection *connection,
                               const char *path, const char *method, const char *piece,
                               size_t *piece_size, void **state)
{
    struct exchange *exchange = *state;
    if (!exchange) {
        *state = exchange = calloc(1, sizeof *exchange);
        if (!exchange)
            return MHD_NO;
        exchange->server = server;
        exchange->request = (struct request){
            .fleet = server->fleet,
            .method = method,
            .path = strdup(path),
            .connection = connection,
            .client_fd =
                MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd,
        };
        return on_headers(exchange);
    }
    if (!*piece_size)
        return answer(exchange);
    take_piece(exchange, (struct span){(const uint8_t *)piece, *piece_size});
    *piece_size = 0;
    return MHD_YES;
}

/* The clock starts anew, and runs only while it is the client's turn. */
static void set_timeout(const struct server *server, struct MHD_Connection *connection, bool runs)
{
    MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
    if (runs)
        MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT,
                                  server->fleet->settings.client_timeout_s);
}

static void set_idle(struct server *server, struct MHD_Connection *connection, bool idle)
{
    struct idler *idler =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    if (idler)
        (idle ? idlers_add : idlers_remove)(&server->idlers, idler);
}

static enum MHD_Result on_request(void *argument, struct MHD_Connection *connection,
                                  const char *path, const char *method, const char *version,
                                  const char *piece, size_t *piece_size, void **state)
{
    struct server *server = argument;
    set_idle(server, connection, false);
    enum MHD_Result result = advance(server, connection, path, method, piece, piece_size, state);
    const struct exchange *exchange = *state;
    if (!exchange)
        return result;
    /* A client that stops within a JSON body has set nothing going yet, and counts as idle. */
    const struct request *request = &exchange->request;
    set_idle(server, connection, !request->upload && !request->response);
    set_timeout(server, connection, !request->streams);
    return result;
}

static void on_connection(void *argument, struct MHD_Connection *connection, void **context,
                          enum MHD_ConnectionNotificationCode event)
{
    struct server *server = argument;
    struct idler *idler = *context;
    if (event == MHD_CONNECTION_NOTIFY_STARTED && (*context = idler = calloc(1, sizeof *idler))) {
        idler->fd =
            MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
        idlers_add(&server->idlers, idler);
    } else if (idler) {
        idlers_remove(&server->idlers, idler);
        free(TAKE(*context));
    }
}

static void on_completion(void *argument, struct MHD_Connection *connection, void **state,
                          enum MHD_RequestTerminationCode how)
{
    struct exchange *exchange = TAKE(*state);
    if (!exchange)
        return;
    bool stays = how == MHD_REQUEST_TERMINATED_COMPLETED_OK &&
                 exchange->request.status != MHD_HTTP_SWITCHING_PROTOCOLS;
    set_idle(exchange->server, connection, stays);
    if (stays)
        set_timeout(exchange->server, connection, true);
    end_upload(&exchange->request, false);
    request_release(&exchange->request);
    buffer_release(&exchange->body);
    error_free(exchange->error);
    free(exchange);
}

struct error *server_start(struct fleet *fleet, int listener, struct server **server)
{
    AUTO_FREE struct server *new = malloc(sizeof *new);
    if (!new)
        return error_no_memory();
    *new = (struct server){.fleet = fleet, .idempotency = IDEMPOTENCY_INITIALIZER};
    idlers_init(&new->idlers);
    int own_listener = fcntl(listener, F_DUPFD_CLOEXEC, 0);
    if (own_listener < 0)
        return error_host(errno, "duplicate the listening socket");

    struct MHD_OptionItem options[] = {
        {MHD_OPTION_LISTEN_SOCKET, own_listener},
        {MHD_OPTION_CONNECTION_LIMIT, LIMIT_HTTP_CONNECTIONS},
        {MHD_OPTION_CONNECTION_TIMEOUT, fleet->settings.client_timeout_s},
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_MEMORY_BYTES},
        {MHD_OPTION_THREAD_STACK_SIZE, 4 * THREAD_STACK_BYTES},
        {MHD_OPTION_SIGPIPE_HANDLED_BY_APP, true},
        {MHD_OPTION_END},
    };
    new->library = MHD_start_daemon(MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD |
                                        MHD_USE_ITC | MHD_ALLOW_UPGRADE,
                                    0, NULL, NULL, on_request, new, MHD_OPTION_NOTIFY_COMPLETED,
                                    on_completion, NULL, MHD_OPTION_NOTIFY_CONNECTION,
                                    on_connection, new, MHD_OPTION_ARRAY, options, MHD_OPTION_END);
    if (!new->library)
        return error_host(errno, "start the HTTP server");
    *server = TAKE(new);
    return NULL;
}

void server_stop(struct server *server)
{
    MHD_stop_daemon(server->library);
    free(server);
}
