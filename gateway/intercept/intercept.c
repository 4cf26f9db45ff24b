#include "gateway/intercept/intercept.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

#include "base/relay.h"
#include "gateway/intercept/pump.h"
#include "gateway/intercept/tls.h"

/* Waits for either side to speak, and consumes nothing. */
static bool guest_begins_tls(const struct interception *interception)
{
    struct pollfd fds[] = {{interception->guest, POLLIN}, {interception->server, POLLIN}};
    while (poll(fds, 2, -1) < 0 && errno == EINTR)
        continue;

    /* A record's type, version and length, and then its message's type: as much as has come. */
    uint8_t start[6];
    ssize_t count = recv(interception->guest, start, sizeof(start), MSG_PEEK | MSG_DONTWAIT);
    return count > 0 && start[0] == SSL3_RT_HANDSHAKE &&
           (count < 2 || start[1] == SSL3_VERSION_MAJOR) &&
           (count < 6 || start[5] == SSL3_MT_CLIENT_HELLO);
}

static struct error *intercept_tls(struct interceptor *interceptor,
                                   const struct interception *interception)
{
    AUTO(SSL_free) SSL *guest = NULL, *server = NULL;
    TRY(tls_accept_guest(interceptor, interception, &guest));
    AUTO(conversation_free) struct conversation *conversation = conversation_new(interception);
    if (!conversation)
        return error_no_memory();

    AUTO(error_free) struct error *error = tls_connect_server(interceptor, interception, &server);
    if (error) {
        struct party *party = &conversation->server;
        party->ended = ENDING_BROKEN;
        snprintf(party->failure, sizeof(party->failure), "%s", error->message);
    }
    pump_run(conversation, guest, server);
    return NULL;
}

void interception_run(struct interceptor *interceptor, const struct interception *interception)
{
    if (!guest_begins_tls(interception)) {
        relay_sockets(interception->guest, interception->server);
        return;
    }
    AUTO(error_free) struct error *error = intercept_tls(interceptor, interception);
    if (error)
        interception->record(interception->context,
                             error->kind == ERROR_GUEST ? INTERCEPTION_REFUSED
                                                        : INTERCEPTION_FAILED,
                             NULL, error->message);
}
