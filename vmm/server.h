/* cloche-vm's side of the control protocol. Runs on the control thread. */
#pragma once

#include "base/confine.h"

/*
 * Serves daemons, starting with the one on `requests`, until one goes away before the guest has
 * ever run or leaves no socket for the next. Adds the rest of the layers to those of `confinement`.
 */
MUST_CHECK struct error *server_run(int requests, struct confinement confinement);
