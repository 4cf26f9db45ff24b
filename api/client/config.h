/* Where a client finds its daemon, and which token it presents. */
#pragma once

#include "api/common/tcp_socket.h"

struct client_config {
    char *socket_path; /* NULL if `url` and `endpoint` are used instead */
    char *url;         /* "https://HOST:PORT" */
    struct tcp_endpoint endpoint;
    char *authorities;   /* a PEM file to trust in place of the system's, or NULL */
    char *token;         /* or NULL */
    const char *address; /* borrowed: "HOST:PORT" to connect to in place of the URL's, or NULL */
};

/* Takes "https://HOST[:PORT]". Anything else is a "usage" error. */
MUST_CHECK struct error *client_config_set_url(struct client_config *config, const char *url);

/* Also takes the "http://" of a front on this machine's loopback. */
MUST_CHECK struct error *client_config_set_url_or_local(struct client_config *config,
                                                        const char *url);

void client_config_release(struct client_config *config);

/* Opens a raw connection. With TLS, `*fd` is one end of a socket pair, and a thread relays it. */
MUST_CHECK struct error *client_connect(const struct client_config *config, int *fd);

/* Turns a failure to connect into a "no_daemon" error with advice. Passes NULL through. */
MUST_CHECK struct error *client_no_daemon_error(const struct client_config *config,
                                                struct error *cause);
