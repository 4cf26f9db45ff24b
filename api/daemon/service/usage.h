/* What VMs take of the host. No guest is asked, so none is woken or kept awake. */
#pragma once

#include "api/daemon/service/caller.h"

/* A figure is -1 where there is none. */
struct vm_usage {
    struct id vm; /* empty if the caller sees no such VM */
    int64_t processor_ms, resident_bytes;
    int64_t network_events;
};

/* `with_network` reads the VM's whole network log, if the caller may. */
MUST_CHECK struct error *service_read_usage(const struct caller *caller, const struct id *id,
                                            bool with_network, struct vm_usage *usage);
