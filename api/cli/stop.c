/* The verbs that stop a VM, and those that boot it from its disk. */
#include "api/cli/verbs.h"

static const struct flag stop_flags[] = {
    {"force", 'f', FLAG_SWITCH, NULL, "cut the power: what the guest has only cached is lost",
     "force"},
    {"time", 't', FLAG_MILLISECONDS, "TIME",
     "for its processes to end after SIGTERM (default: 10s)", "timeout_ms"},
    {0},
};

static struct error *stop_or_reboot(const struct invocation *invocation, const char *vm,
                                    const char *route)
{
    AUTO_JSON json_t *request = json_object();
    TRY(flags_to_fields(invocation, stop_flags, request));
    return client_call(invocation->client, "POST", request, NULL, "/v1/vms/%s/%s", vm, route);
}

static struct error *stop_one(const struct invocation *invocation, const char *vm)
{
    return stop_or_reboot(invocation, vm, "stop");
}

static struct error *stop_all(struct invocation *invocation)
{
    return for_each_operand_with_flags(invocation, stop_one);
}

const struct verb verb_stop = {
    .name = "stop",
    .operands = "VM...",
    .summary = "Shut VMs down, and keep their disks",
    .examples = "cloche stop task",
    .flags = {stop_flags, client_flags},
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .run = stop_all,
};

static struct error *start_one(struct client *client, const char *vm)
{
    return client_call(client, "POST", NULL, NULL, "/v1/vms/%s/start", vm);
}

static struct error *start_all(struct invocation *invocation)
{
    return for_each_operand(invocation, start_one);
}

const struct verb verb_start = {
    .name = "start",
    .operands = "VM...",
    .summary = "Boot stopped or failed VMs from their disks",
    .examples = "cloche stop task && cloche update task --memory 2g && cloche start task",
    .flags = {client_flags},
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .run = start_all,
};

static struct error *reboot_one(const struct invocation *invocation, const char *vm)
{
    return stop_or_reboot(invocation, vm, "reboot");
}

static struct error *reboot_all(struct invocation *invocation)
{
    return for_each_operand_with_flags(invocation, reboot_one);
}

const struct verb verb_reboot = {
    .name = "reboot",
    .alias = "restart",
    .operands = "VM...",
    .summary = "Shut VMs down, and boot them again",
    .examples = "cloche reboot task",
    .flags = {stop_flags, client_flags},
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .run = reboot_all,
};
