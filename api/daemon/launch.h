/* From a VM that is only a record to one that takes calls: by a boot, or by a restore of its head.
 */
#pragma once

#include "api/daemon/vm.h"

/* The caller holds the VM's turn, and destroys the VM if this fails. */
MUST_CHECK struct error *launch(struct vm *vm, const json_t *request);
