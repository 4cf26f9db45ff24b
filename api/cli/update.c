#include "api/cli/table.h"
#include "api/cli/verbs.h"

static const struct flag update_flags[] = {
    {"limit", 0, FLAG_NUMBERS, "KEY=N", "set a limit, or with KEY=default lift it; repeatable",
     "limits"},
    {"label", 'l', FLAG_LABELS, "KEY=VALUE", "set a label; repeatable", "labels"},
    {"ttl", 0, FLAG_SECONDS, "TIME", "the VM expires this long from now", "ttl_s"},
    {"on-expiry", 0, FLAG_TEXT, "ACTION", "then: delete, suspend, suspend_until_resumed or stop",
     "on_expiry"},
    {"resume-ttl", 0, FLAG_SECONDS, "TIME", "its --ttl whenever it resumes without one; 0 for none",
     "resume_ttl_s"},
    {"idle", 0, FLAG_SECONDS, "TIME", "suspend it once it has been idle this long; 0 for never",
     "idle_s"},
    {"cpus", 0, FLAG_NUMBER, "N", "of a stopped VM: its virtual processors", "vcpus"},
    {"memory", 'm', FLAG_MIB, "SIZE", "its memory, such as 512m or 2g", "memory_mib"},
    {"disk", 0, FLAG_MIB, "SIZE", "a larger root disk", "disk_mib"},
    {0},
};

static struct error *remove_if_zero(json_t *request, const char *field)
{
    return json_integer_at(request, field, -1) == 0 ? json_put(request, field, json_null()) : NULL;
}

static struct error *update(struct invocation *invocation)
{
    AUTO_JSON json_t *request = json_object(), *vm = NULL;
    TRY(flags_to_fields(invocation, update_flags, request));
    TRY(rules_from_flags(invocation, request));
    TRY(remove_if_zero(request, "idle_s"));
    TRY(remove_if_zero(request, "resume_ttl_s"));
    if (json_object_size(request) == 0)
        return error_input("usage",
                           "give --limit, --label, --ttl, --rule, --cpus, --memory or --disk");
    TRY(client_call(invocation->client, "PATCH", request, &vm, "/v1/vms/%s",
                    invocation->operands[0]));
    if (json_true_at(invocation->flags, "json"))
        print_json(vm);
    return NULL;
}

const struct verb verb_update = {
    .name = "update",
    .operands = "VM",
    .summary = "Change a VM's limits, labels, lifetime, rules or sizes",
    .details =
        "The limits are cpu_percent, host_memory_mib, disk_bytes_per_s, disk_operations_per_s,\n"
        "network_bytes_per_s and network_frames_per_s. They take effect at once. Rules replace\n"
        "all that the VM had, and `--rule none` removes them.",
    .examples = "cloche update task --limit cpu_percent=50 --limit disk_bytes_per_s=default",
    .flags = {update_flags, rule_flags, json_flags, client_flags},
    .min_operands = 1,
    .max_operands = 1,
    .run = update,
};
