#include <errno.h>

#include "rootfs/agent/modules.h"
#include "tests/unit/scratch.h"

#define ORDER_BYTES 512

/* Each test's module file holds the name of the one file that must be loaded before it. */
static int load(const char *path, void *context)
{
    char *order = context, needed[64] = "";
    FILE *file = fopen(path, "re");
    bool satisfied = !fgets(needed, sizeof needed, file) || strstr(order, needed);
    fclose(file);
    if (satisfied)
        snprintf(order + strlen(order), ORDER_BYTES - strlen(order), "%s ", basename(path));
    return satisfied ? 0 : ENOENT;
}

TEST(from_a_distributions_initrd_only_the_wanted_modules_and_their_needs_are_loaded)
{
    enter_scratch();
    put_file("lib/modules/6/modules.dep",
             "kernel/ext4.ko.xz: kernel/upper.ko.xz kernel/lower.ko.xz\n"
             "kernel/virtio-rng.ko.zst:\n");
    put_file("lib/modules/6/kernel/ext4.ko.xz", "upper");
    put_file("lib/modules/6/kernel/upper.ko.xz", "lower");
    put_file("lib/modules/6/kernel/lower.ko.xz", "");
    put_file("lib/modules/6/kernel/virtio-rng.ko.zst", "");
    put_file("lib/modules/6/kernel/sound.ko.xz", "");
    char order[ORDER_BYTES] = "";
    modules_load(".", load, order);
    ck_assert_str_eq(order, "virtio-rng.ko.zst lower.ko.xz upper.ko.xz ext4.ko.xz ");
}

TEST(a_bare_pile_is_tried_until_every_need_is_met)
{
    enter_scratch();
    put_file("virtio_blk.ko", "upper");
    put_file("upper.ko", "lower");
    put_file("deep/lower.ko", "");
    put_file("notes.kommentar", "");
    char order[ORDER_BYTES] = "";
    modules_load(".", load, order);
    ck_assert_str_eq(order, "lower.ko upper.ko virtio_blk.ko ");
}
