/* What `cloche front` has made of its flags. */
#pragma once

#include "api/client/config.h"
#include "api/common/json.h"

struct front_plan {
    const struct client_config *daemon; /* its token, if any, serves only for SSH logins */
    const struct client_config *hosts;  /* of each URL; none for a daemon on a Unix socket */
    size_t host_count;
    const char *url;               /* the front's own, to tell the daemon; or NULL */
    const char *certificate, *key; /* or NULL */
    int http_fd, ssh_fd;           /* the second may be -1 */
    const json_t *settings;        /* for the program */
    const json_t *registries;      /* from which it may pull */
    int signal_fd;
};
