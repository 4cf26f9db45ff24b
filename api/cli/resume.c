#include "api/cli/verbs.h"

static struct error *resume_one(struct client *client, const char *vm)
{
    return client_call(client, "POST", NULL, NULL, "/v1/vms/%s/resume", vm);
}

static struct error *resume_all(struct invocation *invocation)
{
    return for_each_operand(invocation, resume_one);
}

const struct verb verb_resume = {
    .name = "resume",
    .alias = "unpause",
    .operands = "VM...",
    .summary = "Let paused VMs run again",
    .examples = "cloche resume task",
    .flags = {client_flags},
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .run = resume_all,
};
