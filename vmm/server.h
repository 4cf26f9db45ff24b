/* cloche-vm's side of the control protocol. Runs on the control thread. */
#pragma once

#include "base/error.h"

/* Serves daemons until one goes away before the guest has ever run. */
MUST_CHECK struct error *server_run(int listener);
