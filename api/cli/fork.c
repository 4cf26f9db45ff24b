#include <stdio.h>

#include "api/cli/table.h"
#include "api/cli/verbs.h"

static const struct flag fork_flags[] = {
    {"count", 'n', FLAG_NUMBER, "N", "how many copies (default 1)", "count"},
    {"label", 'l', FLAG_LABELS, "KEY=VALUE", "set a label in place of the source's; repeatable",
     "labels"},
    {"ttl", 0, FLAG_SECONDS, "TIME", "destroy the copies after this long", "ttl_s"},
    {"spread", 0, FLAG_SWITCH, NULL, "put them on the hosts that have the most room", "spread"},
    {0},
};

static struct error *make_forks(struct invocation *invocation)
{
    AUTO_JSON json_t *request = json_object(), *answer = NULL;
    TRY(flags_to_fields(invocation, fork_flags, request));
    TRY(client_call(invocation->client, "POST", request, &answer, "/v1/vms/%s/fork",
                    invocation->operands[0]));

    size_t index;
    json_t *vms = json_object_get(answer, "vms"), *vm;
    if (json_true_at(invocation->flags, "json"))
        print_json(vms);
    else
        json_array_foreach(vms, index, vm)
            puts(json_text_at(vm, "id"));
    return NULL;
}

const struct verb verb_fork = {
    .name = "fork",
    .operands = "VM",
    .summary = "Make running copies of a VM as it is now, and print their ids",
    .examples = "cloche fork -n 8 task",
    .flags = {fork_flags, json_flags, client_flags},
    .min_operands = 1,
    .max_operands = 1,
    .run = make_forks,
};
