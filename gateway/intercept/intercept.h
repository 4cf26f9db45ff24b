/*
 * A connection to a host that has secrets. If the guest begins with TLS, that ends here, and each
 * request goes on to the verified server with values in the place of placeholders. Anything else is
 * relayed as it is.
 */
#pragma once

#include <jansson.h>

#include "base/error.h"

/* What all such connections of a gateway share. Any thread may use it. */
struct interceptor;

struct interceptor_settings {
    const char *authority;    /* PEM: the certificate that the guest trusts, and its key */
    const char *server_roots; /* PEM: authorities to trust beside the system's, or NULL */
    int system_roots;         /* the system's bundle, or -1; stays open for good */
};

/* Cheap: certificates are parsed when the first connection needs them. */
MUST_CHECK struct error *interceptor_new(const struct interceptor_settings *settings,
                                         struct interceptor **interceptor);
void interceptor_free(struct interceptor *interceptor);
DEFINE_AUTO(struct interceptor *, interceptor_free)

enum interception_event {
    INTERCEPTION_USED,    /* a secret's value went into a request */
    INTERCEPTION_REFUSED, /* the guest asked for what it may not have */
    INTERCEPTION_FAILED,  /* the server could not be verified or understood */
};

struct interception {
    int guest, server; /* connected stream sockets that do not block; they stay the caller's */
    const char *host;  /* the name that was dialled: lower case, with no trailing dot */
    uint16_t port;

    /*
     * The secrets that this VM has for this host and port now, as a new reference to an array of
     * {"name", "value", "placeholder", "methods": [], "paths": []}. An empty list limits nothing.
     */
    json_t *(*secrets)(void *context);
    /* `secret` and `reason` may be NULL. Neither holds a value, or any text of the guest's. */
    void (*record)(void *context, enum interception_event event, const char *secret,
                   const char *reason);
    void *context;
};

/* Returns when the connection is over, as it is once either socket has been shut down. */
void interception_run(struct interceptor *interceptor, const struct interception *interception);
