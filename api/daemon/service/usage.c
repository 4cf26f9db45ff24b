#include "api/daemon/service/usage.h"

#include "api/daemon/process/activity.h"
#include "api/daemon/vm/state.h"
#include "api/daemon/vm/uplink.h"

static struct error *count_network_events(struct vm *vm, int64_t *events)
{
    AUTO_FREE struct journal *journal = NULL;
    uint64_t sum = 0;
    TRY(vm_read_network_log(vm, &journal));
    for (size_t i = 0; journal && i < journal->count; i++)
        sum += journal->records[i].count;
    /* The gateway, which writes the counts, is not trusted to keep them small. */
    *events = (int64_t)(sum & INT64_MAX);
    return NULL;
}

struct error *service_read_usage(const struct caller *caller, const struct id *id,
                                 bool with_network, struct vm_usage *usage)
{
    TRY(caller_authorize(caller, SCOPES_USING_VMS));
    *usage = (struct vm_usage){.processor_ms = -1, .resident_bytes = -1, .network_events = -1};
    AUTO(vm_release) struct vm *vm = registry_get(&caller_fleet(caller)->registry, id->text);
    if (!vm || !vm_is_listed(vm) || !principal_sees_vm(caller->principal, vm_ref_of(vm)))
        return NULL;
    AUTO_VM_INFO struct vm_info info = vm_describe(vm);
    pid_t pid = info.status.hypervisor.pid;
    int64_t processor_ns = pid ? activity_processor_ns(pid) : -1;
    usage->vm = *id;
    usage->processor_ms = processor_ns < 0 ? -1 : processor_ns / 1000000;
    usage->resident_bytes = pid ? activity_resident_bytes(pid) : -1;
    return with_network && caller->principal->scopes & SCOPE_VMS
               ? count_network_events(vm, &usage->network_events)
               : NULL;
}
