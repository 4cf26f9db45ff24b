/* The console's static files, at /console/. Its page does all else through the REST API. */
#pragma once

#include "api/front/core/exchange.h"

/* For a request that is not for the host name of a guest's port. */
bool console_takes(const struct exchange *exchange);

MUST_CHECK struct error *console_serve(struct exchange *exchange);

/*
 * For every other response on a name that the console may have. It may hold a guest's bytes, so a
 * browser must never make a page of the console's origin out of it.
 */
void console_sandbox_response(struct exchange *exchange);
