/* A daemon for one `cloche run`, with its socket and its state in a temporary directory. */
#pragma once

#include "base/error.h"

struct private_daemon;

/* Returns once its socket takes connections. It also ends if this program is killed. */
MUST_CHECK struct error *private_daemon_start(const char *accelerator,
                                              struct private_daemon **daemon);
const char *private_daemon_socket(const struct private_daemon *daemon);

/* Waits for its end, and removes the directory. */
void private_daemon_stop(struct private_daemon *daemon);
DEFINE_AUTO(struct private_daemon *, private_daemon_stop)
