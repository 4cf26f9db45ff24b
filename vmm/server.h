/* cloche-vm's side of the control protocol. Runs on the control thread. */
#pragma once

#include "base/error.h"

/* Serves daemons until one that has not yet started a machine goes away. */
MUST_CHECK struct error *server_run(int listener);
