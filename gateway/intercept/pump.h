/* Moves a conversation's bytes over its two TLS connections, each at the pace of its reader. */
#pragma once

#include <openssl/ssl.h>

#include "gateway/intercept/conversation.h"

/* Returns when it is over. `server` is NULL if that party has ended from the start. */
void pump_run(struct conversation *conversation, SSL *guest, SSL *server);
