#include <stdio.h>

#include "api/cli/image_import.h"
#include "api/cli/table.h"
#include "api/cli/verbs.h"

const struct flag create_flags[] = {
    {"name", 0, FLAG_TEXT, "NAME", "the VM's name and host name", "name"},
    {"image", 0, FLAG_TEXT, "IMAGE", "its root file system (default: default)", "image"},
    {"snapshot", 0, FLAG_TEXT, "SNAPSHOT", "restore this instead of booting an image", "snapshot"},
    {"cpus", 0, FLAG_NUMBER, "N", "virtual processors (default: 1)", "vcpus"},
    {"memory", 'm', FLAG_MIB, "SIZE", "such as 512m or 1.5g (default: 256m)", "memory_mib"},
    {"disk", 0, FLAG_MIB, "SIZE", "of the root disk (default: the image's)", "disk_mib"},
    {"volume", 'v', FLAG_LIST, "NAME:PATH[:ro]", "mount a volume; repeatable"},
    {"ephemeral", 0, FLAG_SWITCH, NULL, "its root disk need not outlast a crash of the host",
     "ephemeral"},
    {"env", 'e', FLAG_ENV, "KEY[=VALUE]", "set a variable, or pass yours on; repeatable", "env"},
    ENV_FILE_FLAG,
    {"label", 'l', FLAG_LABELS, "KEY=VALUE", "set a label; repeatable", "labels"},
    {"ttl", 0, FLAG_SECONDS, "TIME", "destroy the VM after this long", "ttl_s"},
    {"on-expiry", 0, FLAG_TEXT, "ACTION", "or else: suspend, suspend_until_resumed or stop",
     "on_expiry"},
    {"resume-ttl", 0, FLAG_SECONDS, "TIME", "its --ttl whenever it resumes without one",
     "resume_ttl_s"},
    {"idle", 0, FLAG_SECONDS, "TIME", "suspend it once it has been idle for this long", "idle_s"},
    {"limit", 0, FLAG_NUMBERS, "KEY=N", "such as cpu_percent=50; see `cloche update`", "limits"},
    {"cold", 0, FLAG_SWITCH, NULL, "boot, and neither use nor leave a boot snapshot", "cold"},
    {"kernel", 0, FLAG_PATH, "FILE", "boot this vmlinux or bzImage (arm64: Image)", "kernel"},
    {"initrd", 0, FLAG_PATH, "FILE", "with the kernel's modules", "initrd"},
    {"cmdline", 0, FLAG_TEXT, "TEXT", "more for the kernel's command line", "cmdline"},
    {0},
};

const struct flag start_flags[] = {
    {"cwd", 'w', FLAG_TEXT, "DIR", "the working directory of its calls", "cwd"},
    {"user", 'u', FLAG_TEXT, "USER[:GROUP]", "the user of its calls", "user"},
    {"command", 0, FLAG_SWITCH, NULL, "start the image's own command in the background", "command"},
    {"ready-port", 0, FLAG_NUMBER, "PORT", "wait until the guest listens there"},
    {"ready-cmd", 0, FLAG_TEXT, "SCRIPT", "wait until this succeeds in the guest"},
    {"ready-timeout", 0, FLAG_MILLISECONDS, "TIME", "give up after this long (default: 60)"},
    {0},
};

struct error *start_from_flags(const struct invocation *invocation, json_t *request)
{
    const json_t *flags = invocation->flags;
    int64_t timeout_ms = json_integer_at(flags, "ready-timeout", 0);
    AUTO_JSON json_t *ready =
        json_pack("{s:O*, s:O*, s:o*}", "port", json_object_get(flags, "ready-port"), "cmd",
                  json_object_get(flags, "ready-cmd"), "timeout_ms",
                  timeout_ms ? json_integer(timeout_ms) : NULL);
    TRY(flags_to_fields(invocation, start_flags, request));
    return !ready || json_object_size(ready) ? json_put(request, "ready", TAKE(ready)) : NULL;
}

struct error *create_request(const struct invocation *invocation, json_t *request)
{
    AUTO_JSON json_t *network = json_object();
    TRY(flags_to_fields(invocation, create_flags, request));
    TRY(policy_from_flags(invocation, network));
    TRY(rules_from_flags(invocation, request));
    TRY(volumes_from_flags(invocation, request));
    return json_object_size(network) ? json_put(request, "network", TAKE(network)) : NULL;
}

static struct error *create(struct invocation *invocation)
{
    AUTO_JSON json_t *request = json_object(), *vm = NULL;
    TRY(create_request(invocation, request));
    TRY(start_from_flags(invocation, request));
    if (invocation->operand_count)
        TRY(json_put(request, "image", json_from_text(invocation->operands[0])));
    TRY(create_making_image(invocation->client, request, -1, &vm));
    if (json_true_at(invocation->flags, "json"))
        print_json(vm);
    else
        puts(json_text_at(vm, "id"));
    return NULL;
}

const struct verb verb_create = {
    .name = "create",
    .operands = "[IMAGE]",
    .summary = "Start a VM and print its id",
    .examples = "cloche create --name task --image debian -m 1g\n"
                "cloche create --snapshot clean --ttl 10m -l team=evals",
    .flags = {create_flags, start_flags, policy_flags, rule_flags, json_flags, client_flags},
    .max_operands = 1,
    .run = create,
};
