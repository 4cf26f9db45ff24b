/* The two handshakes of an intercepted connection, and what all connections share for them. */
#pragma once

#include <openssl/ssl.h>

#include "gateway/intercept/intercept.h"

DEFINE_AUTO(SSL *, SSL_free)

/*
 * Each blocks until its handshake is done, has failed or has taken a minute, or either socket has
 * hung up. A message holds no text of a peer's.
 */

/* A guest error is a refusal of what the guest asked for. */
MUST_CHECK struct error *tls_accept_guest(struct interceptor *interceptor,
                                          const struct interception *interception, SSL **guest);

/* Succeeds only if the server has proved that it is the host. */
MUST_CHECK struct error *tls_connect_server(struct interceptor *interceptor,
                                            const struct interception *interception, SSL **server);

/* For a call on `tls` that returned `result`: the poll event that it waits for, or 0. */
short tls_awaited(const SSL *tls, int result);

/* Why a call failed. Nothing may have touched errno or OpenSSL's errors since. */
const char *tls_failure(void);
