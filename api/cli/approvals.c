#include "api/cli/table.h"
#include "api/cli/verbs.h"

static const struct column columns[] = {
    {"ID", "id"},
    {"VM", "vm_name|vm"},
    {"ASKER", "asker_name|asker"},
    {"ASKED", "created_at", COLUMN_AGE},
    {"TOOL", "tool"},
    {"USER", "user"},
    {"SUBJECT", "subject"},
    {0},
};

static struct error *list(struct invocation *invocation)
{
    AUTO_JSON json_t *approvals = NULL;
    TRY(client_list(invocation->client, "approvals", NULL, &approvals));
    print_list(invocation->flags, columns, approvals);
    return NULL;
}

static const struct verb verb_list = {
    .name = "ls",
    .alias = "list",
    .summary = "List the calls that wait",
    .examples = "cloche approvals",
    .flags = {only_ids_flags, json_flags, client_flags},
    .run = list,
};

static struct error *show(struct invocation *invocation)
{
    AUTO_JSON json_t *approval = NULL;
    TRY(client_call(invocation->client, "GET", NULL, &approval, "/v1/approvals/%s",
                    invocation->operands[0]));
    print_json(approval);
    return NULL;
}

static const struct verb verb_show = {
    .name = "show",
    .alias = "inspect",
    .operands = "APPROVAL",
    .summary = "Print the whole of such a call, as JSON",
    .examples = "cloche approvals show ask-1k2j3h4g5f6d7s8a",
    .flags = {json_flags, client_flags},
    .min_operands = 1,
    .max_operands = 1,
    .run = show,
};

static const struct flag answer_flags[] = {
    {"reason", 0, FLAG_TEXT, "TEXT", "for the audit log, and with a denial for the caller",
     "reason"},
    {0},
};

static struct error *answer(struct invocation *invocation, bool approve)
{
    AUTO_JSON json_t *request = json_pack("{s:b}", "approve", approve);
    TRY(flags_to_fields(invocation, answer_flags, request));
    return client_call(invocation->client, "POST", request, NULL, "/v1/approvals/%s",
                       invocation->operands[0]);
}

static struct error *approve(struct invocation *invocation)
{
    return answer(invocation, true);
}

static const struct verb verb_approve = {
    .name = "approve",
    .operands = "APPROVAL",
    .summary = "Let another's call go on",
    .examples = "cloche approvals approve ask-1k2j3h4g5f6d7s8a",
    .flags = {answer_flags, client_flags},
    .min_operands = 1,
    .max_operands = 1,
    .run = approve,
};

static struct error *deny(struct invocation *invocation)
{
    return answer(invocation, false);
}

static const struct verb verb_deny = {
    .name = "deny",
    .operands = "APPROVAL",
    .summary = "Refuse a call",
    .examples = "cloche approvals deny ask-1k2j3h4g5f6d7s8a --reason 'not to main'",
    .flags = {answer_flags, client_flags},
    .min_operands = 1,
    .max_operands = 1,
    .run = deny,
};

const struct verb verb_approvals = {
    .name = "approvals",
    .summary = "List and answer the calls that a rule holds",
    .examples = "cloche approvals\n"
                "cloche approvals approve ask-1k2j3h4g5f6d7s8a",
    .defaults_to_first = true,
    .verbs = (const struct verb *const[]){&verb_list, &verb_show, &verb_approve, &verb_deny, NULL},
};
