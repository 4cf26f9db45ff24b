#include <stdio.h>

#include "api/cli/table.h"
#include "api/cli/verbs.h"

static const struct flag reset_flags[] = {
    {"check", 0, FLAG_SWITCH, NULL, "compare all memory and disk with the snapshot; slow", "check"},
    {0},
};

static struct error *reset(struct invocation *invocation)
{
    AUTO_JSON json_t *request = json_object(), *vm = NULL;
    TRY(flags_to_fields(invocation, reset_flags, request));
    if (invocation->operand_count > 1)
        TRY(json_put(request, "snapshot", json_from_text(invocation->operands[1])));
    TRY(client_call(invocation->client, "POST", request, &vm, "/v1/vms/%s/reset",
                    invocation->operands[0]));
    if (json_true_at(invocation->flags, "json"))
        print_json(vm);
    else
        puts(invocation->operands[0]);
    return NULL;
}

const struct verb verb_reset = {
    .name = "reset",
    .operands = "VM [SNAPSHOT]",
    .summary = "Take a VM back to a snapshot",
    .details = "With no SNAPSHOT, to the one that it last took, started from or was reset to.",
    .examples = "cloche reset task\n"
                "cloche reset task clean",
    .flags = {reset_flags, json_flags, client_flags},
    .min_operands = 1,
    .max_operands = 2,
    .run = reset,
};
