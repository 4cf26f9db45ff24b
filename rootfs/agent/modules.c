#include "rootfs/agent/modules.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <linux/module.h>
#include <stdio.h>
#include <sys/syscall.h>

#include "base/buffer.h"
#include "base/log.h"
#include "base/text.h"

/* In an order that serves the usual configurations even without a modules.dep. */
static const char *const wanted[] = {
    "virtio",
    "virtio_ring",
    "virtio_mmio",
    "virtio_blk",
    "failover",
    "net_failover",
    "dimlib",
    "virtio_net",
    "rng_core",
    "virtio_rng",
    "vsock",
    "vmw_vsock_virtio_transport_common",
    "vmw_vsock_virtio_transport",
    "crc16",
    "crc32c_generic",
    "mbcache",
    "jbd2",
    "ext4",
    "pvpanic",
    "pvpanic_mmio",
    "vmgenid",
    "virtio_balloon",
};

struct module {
    char name[64];
    char *path;
    char *needs; /* its line of modules.dep, after the colon */
    int failure; /* of the latest attempt */
    bool loaded;
};

struct pile {
    struct module *modules;
    size_t count;
    char *dependency_file;
    module_loader *load;
    void *context;
};

int module_load_into_kernel(const char *path, void *context)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    int flags = text_equal(strrchr(path, '.'), ".ko") ? 0 : MODULE_INIT_COMPRESSED_FILE;
    return fd >= 0 && (syscall(SYS_finit_module, fd, "", flags) == 0 || errno == EEXIST) ? 0
                                                                                         : errno;
}

/* The kernel's name for the module in a file such as "drivers/virtio-rng.ko.xz". */
static bool name_from_path(const char *path, char name[static 64])
{
    const char *file = basename(path), *suffix = strstr(file, ".ko");
    if (!suffix || (suffix[3] && suffix[3] != '.'))
        return false;
    snprintf(name, 64, "%.*s", (int)(suffix - file), file);
    for (char *dash = name; (dash = strchr(dash, '-'));)
        *dash = '_';
    return true;
}

static struct module *find(const struct pile *pile, const char *name)
{
    for (size_t i = 0; i < pile->count; i++)
        if (text_equal(pile->modules[i].name, name))
            return &pile->modules[i];
    return NULL;
}

static struct module *find_by_path(const struct pile *pile, const char *path)
{
    char name[64];
    return name_from_path(path, name) ? find(pile, name) : NULL;
}

static void gather(struct pile *pile, const char *root)
{
    struct buffer modules = {0};
    char *roots[] = {(char *)root, NULL};
    FTS *walk = fts_open(roots, FTS_PHYSICAL | FTS_NOCHDIR | FTS_XDEV, NULL);
    for (const FTSENT *entry; walk && (entry = fts_read(walk));) {
        struct module module = {0};
        if (entry->fts_info != FTS_F)
            continue;
        if (text_equal(entry->fts_name, "modules.dep") && !pile->dependency_file)
            pile->dependency_file = strdup(entry->fts_path);
        if (name_from_path(entry->fts_name, module.name) && (module.path = strdup(entry->fts_path)))
            buffer_append(&modules, &module, sizeof module);
    }
    if (walk)
        fts_close(walk);
    pile->modules = (struct module *)modules.data;
    pile->count = modules.size / sizeof(struct module);
}

static void read_dependencies(struct pile *pile)
{
    FILE *file = pile->dependency_file ? fopen(pile->dependency_file, "re") : NULL;
    if (!file)
        return;
    AUTO_FREE char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, file) > 0;) {
        char *needs = line;
        struct module *module = find_by_path(pile, strsep(&needs, ":"));
        if (module && needs && !module->needs)
            module->needs = strdup(needs);
    }
    fclose(file);
}

/* True if it was not loaded and now is. */
static bool try_to_load(const struct pile *pile, struct module *module)
{
    if (!module || module->loaded)
        return false;
    module->failure = pile->load(module->path, pile->context);
    module->loaded = !module->failure;
    return module->loaded;
}

/* A line of modules.dep lists all that a module needs, the most basic last. */
static void load_with_needs(const struct pile *pile, struct module *module)
{
    for (char *space; module->needs && (space = strrchr(module->needs, ' ')); *space = '\0') {
        space[strcspn(space, "\n")] = '\0';
        try_to_load(pile, find_by_path(pile, space + 1));
    }
    try_to_load(pile, module);
}

static void load_whatever_will(const struct pile *pile)
{
    for (bool progress = true; progress;) {
        progress = false;
        for (size_t i = 0; i < pile->count; i++)
            progress |= try_to_load(pile, &pile->modules[i]);
    }
}

void modules_load(const char *root, module_loader *load, void *context)
{
    struct pile pile = {.load = load, .context = context};
    gather(&pile, root);
    read_dependencies(&pile);

    bool symbols_missing = false;
    for (size_t i = 0; i < ARRAY_SIZE(wanted); i++) {
        struct module *module = find(&pile, wanted[i]);
        if (module)
            load_with_needs(&pile, module);
        symbols_missing |= module && module->failure == ENOENT;
    }
    if (symbols_missing && !pile.dependency_file)
        load_whatever_will(&pile);

    for (struct module *module = pile.modules; module && module < pile.modules + pile.count;
         module++) {
        if (module->failure)
            log_error(error_host(module->failure, "load the module %s", module->path));
        free(module->path);
        free(module->needs);
    }
    free(pile.modules);
    free(pile.dependency_file);
}
