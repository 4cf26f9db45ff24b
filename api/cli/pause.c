#include "api/cli/verbs.h"

static struct error *pause_one(struct client *client, const char *vm)
{
    return client_call(client, "POST", NULL, NULL, "/v1/vms/%s/pause", vm);
}

static struct error *pause_all(struct invocation *invocation)
{
    return for_each_operand(invocation, pause_one);
}

const struct verb verb_pause = {
    .name = "pause",
    .operands = "VM...",
    .summary = "Stop the processors of VMs, and keep their memory",
    .examples = "cloche pause task",
    .flags = {client_flags},
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .run = pause_all,
};
