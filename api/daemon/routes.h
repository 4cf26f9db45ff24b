/* Every route of the API. A test holds this table and api/openapi.yaml together. */
#pragma once

#include "api/daemon/request.h"

struct route {
    const char *method;
    const char *path; /* a segment in braces stands for any */
    const struct endpoint *endpoint;
};

/* Ends with an entry that has no method. */
extern const struct route routes[];

/* Finds the endpoint for the request's method and path, and fills in its parameters. */
MUST_CHECK struct error *route_find(struct request *request, const struct endpoint **endpoint);

/* Finds the VM that the path names, if it names one, and runs the handler. */
MUST_CHECK struct error *route_handle(const struct endpoint *endpoint, struct request *request);
