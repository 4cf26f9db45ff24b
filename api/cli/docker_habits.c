#include "api/cli/docker_habits.h"

#include <stdio.h>

#include "base/text.h"

#define COMPOSE_IS_A_VM "a Compose project is one VM: "
#define INFO_ADVICE "`cloche doctor` describes this machine, and `cloche df` its disk"
#define SAVE_ADVICE "`cloche snapshot export` writes a snapshot with its image to a file"
#define TAG_ADVICE                                                                                 \
    "an image gets its name from `cloche pull REF NAME`, `cloche import FILE NAME` or `cloche "    \
    "build -t NAME`"

/* Two words go before one. A verb of Cloche's own is not listed. */
static const struct command_habit commands[] = {
    {"images", {"image", "ls"}},
    {"pull", {"image", "pull"}},
    {"load", {"image", "import"}},
    {"import", {"image", "import"}},
    {"rmi", {"image", "rm"}},
    {"image remove", {"image", "rm"}},
    {"image build", {"build"}},
    {"image prune", {"prune"}},
    {"buildx build", {"build"}},
    {"stats", {"top"}},
    {"list", {"ps"}},
    {"remove", {"rm"}},
    {"delete", {"rm"}},
    {"vms", {"ps"}},
    {"snapshots", {"snapshot", "ls"}},
    {"volumes", {"volume", "ls"}},
    {"secrets", {"secret", "ls"}},
    {"checkpoint", {"snapshot"}},
    {"system df", {"df"}},
    {"system prune", {"prune"}},
    {"system events", {"events"}},
    {"volume prune",
     .advice = "`cloche volume ls` shows which are unused, and `cloche volume rm` deletes them"},
    {"network inspect", {"network", "show"}},
    {"info", .advice = INFO_ADVICE},
    {"system info", .advice = INFO_ADVICE},
    {"container prune",
     .advice = "`cloche ps` lists stopped VMs too, and `cloche rm` deletes them"},
    {"attach", .advice = "`cloche shell VM` opens a terminal, and `cloche logs -f VM` follows a "
                         "background process"},
    {"wait", .advice = "`cloche logs -f VM PROCESS` ends when that process does"},
    {"port", .advice = "`cloche forward VM 8080:80` opens a port, and `cloche share VM 80` gives "
                       "it a URL"},
    {"login", .advice = "`cloche pull` uses the logins of `skopeo login` and `docker login`"},
    {"push", .advice = "images are not pushed to registries; `cloche snapshot export` and "
                       "`cloche snapshot publish` take a VM's state to another host"},
    {"save", .advice = SAVE_ADVICE},
    {"image save", .advice = SAVE_ADVICE},
    {"export", .advice = "`cloche cp VM:/PATH -` writes files as a tar, and `cloche snapshot "
                         "export` writes a snapshot"},
    {"tag", .advice = TAG_ADVICE},
    {"image tag", .advice = TAG_ADVICE},
    {"rename", .advice = "a VM keeps its name; `cloche update VM -l KEY=VALUE` labels it"},
    {"diff", .advice = "`cloche run --workdir DIR` lists what its command has changed"},
    {"history", .advice = "`cloche snapshot tree` shows what came from what"},
    {"restore", .advice = "`cloche reset VM SNAPSHOT` takes a VM back, and `cloche create "
                          "--snapshot SNAPSHOT` makes a new one"},
    {"network create", .advice = "VMs share no network; `cloche compose up` runs services that "
                                 "reach each other in one VM"},
    {"network ls", .advice = "each VM has a network of its own: see `cloche network show VM`"},
    {"secret create", .advice = "use `cloche secret set NAME --host HOST`"},
    {"volume inspect", .advice = "use `cloche volume ls --json`"},
    {"snapshot inspect", .advice = "use `cloche snapshot ls --json`"},
    {"compose down", .advice = COMPOSE_IS_A_VM "use `cloche rm VM`"},
    {"compose stop", .advice = COMPOSE_IS_A_VM "use `cloche stop VM`"},
    {"compose exec", .advice = COMPOSE_IS_A_VM "use `cloche exec --service NAME VM COMMAND`"},
    {"compose ps", .advice = COMPOSE_IS_A_VM "use `cloche exec VM docker ps`"},
    {"compose logs", .advice = COMPOSE_IS_A_VM "use `cloche exec VM docker logs CONTAINER`"},
};

static const struct {
    const char *verbs; /* NULL for all */
    const char *options, *advice;
} options[] = {
    {"create mcp", "-p --publish -P --publish-all --expose",
     "once the VM runs, `cloche forward VM 8080:80` opens a port, and `cloche share VM 80` gives "
     "it a URL"},
    {"up", "-p --project-name", "use --name, which names the project's VM"},
    {"kill", "-1 -2 -9", "use -s, as in `cloche kill VM -p PROCESS -s TERM`"},
    {"run", "-P --publish-all --expose", "name each port, as in -p 8080:80"},
    {"create", "-d --detach -i --interactive -t --tty",
     "a new VM always runs in the background; `cloche shell VM` opens a terminal in it"},
    {"create", "--rm", "--ttl 1h destroys a VM after a time, and `cloche run` after one command"},
    {"create exec shell mcp", "--workdir", "use -w or --cwd"},
    {"run create", "--entrypoint", "a command that you give replaces the image's ENTRYPOINT too"},
    {"run create build", "--network --net --add-host --dns",
     "a VM reaches only what --allow names, such as --allow example.com or --allow '*'"},
    {"run create", "--mount", "use -v VOLUME:/PATH for a volume, or `cloche cp` for your files"},
    {"run create", "--hostname", "--name is the host name too"},
    {"run create exec", "--privileged --cap-add --security-opt",
     "leave it out: root in a VM has every right there"},
    {"run create", "--init --shm-size --tmpfs", "leave it out: a VM has its own init and /dev/shm"},
    {"run create", "--gpus --device", "a VM gets no devices of the host"},
    {"run create", "--restart", "VMs outlast the daemon; `cloche start VM` boots a stopped one"},
    {NULL, "--platform", "VMs have the host's architecture, so leave it out"},
    {"run create build", "--pull", "`cloche pull IMAGE` fetches an image anew"},
    {"ps ls top", "-f --filter", "-l KEY=VALUE chooses VMs and snapshots by label"},
    {NULL, "--format", "most commands take --json, which jq can format"},
    {"inspect", "-f", "its output is JSON, which jq can format"},
    {"ps ls", "--no-trunc -a --all", "leave it out: lists are always whole"},
    {"rm prune", "-f --force -a --all", "leave it out: nothing asks for a confirmation"},
    {"logs", "--since --until -t --timestamps", "output is kept without times; use --tail N"},
    {"events", "--since", "use --after N, or `cloche audit --since 1h`"},
    {"stop reboot", "--timeout", "use -t or --time"},
    {"build", "--progress --load", "leave it out: the log is plain, and the image is stored"},
};

static bool has_word(const char *list, const char *word)
{
    size_t length = strlen(word);
    for (const char *found = list; length && (found = strstr(found, word)); found += length)
        if ((found == list || found[-1] == ' ') && (!found[length] || found[length] == ' '))
            return true;
    return false;
}

const struct command_habit *docker_command_habit(char *const *words, int *count)
{
    for (*count = words[1] ? 2 : 1; *count > 0; --*count) {
        char typed[64];
        snprintf(typed, sizeof typed, "%s%s%s", words[0], *count > 1 ? " " : "",
                 *count > 1 ? words[1] : "");
        typed[strcspn(typed, "\r")] = '\0';
        for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
            if (text_equal(commands[i].typed, typed))
                return &commands[i];
    }
    return NULL;
}

const char *docker_option_advice(const char *title, const char *option)
{
    const char *verb = strrchr(title, ' ') ? strrchr(title, ' ') + 1 : title;
    for (size_t i = 0; i < ARRAY_SIZE(options); i++)
        if ((!options[i].verbs || has_word(options[i].verbs, verb)) &&
            has_word(options[i].options, option))
            return options[i].advice;
    return NULL;
}

void docker_commands_offer(struct spelling *spelling)
{
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
        if (!commands[i].advice && !strchr(commands[i].typed, ' '))
            spelling_offer(spelling, commands[i].typed);
}
