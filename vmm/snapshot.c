#include "vmm/snapshot.h"

#include <string.h>

#include "vmm/memory_layers.h"

/* The first section of the state: what kind of machine the rest belongs to. */
struct shape {
    char architecture[16];
    uint32_t machine_version;
    uint32_t vcpus;
    uint64_t memory_bytes;
    uint64_t disk_bytes;
    uint32_t drive_count;
};

static const struct state_field shape_fields[] = {
    STATE_FIELD(struct shape, architecture), STATE_FIELD(struct shape, machine_version),
    STATE_FIELD(struct shape, vcpus),        STATE_FIELD(struct shape, memory_bytes),
    STATE_FIELD(struct shape, disk_bytes),   STATE_FIELD(struct shape, drive_count),
};
static const struct state_table shape_table = STATE_TABLE("machine", 1, shape_fields);

static struct error *save_shape(const struct vm_config *config, struct state_writer *writer)
{
    struct shape shape = {
        .machine_version = MACHINE_VERSION,
        .vcpus = config->vcpus,
        .memory_bytes = config->memory_bytes,
        .disk_bytes = config->backends.disk_bytes,
        .drive_count = (uint32_t)config->backends.drive_count,
    };
    memcpy(shape.architecture, arch_layout.name, strlen(arch_layout.name));
    return state_save(writer, &shape_table, 0, &shape);
}

static struct error *load_shape(const struct state_reader *reader, struct vm_config *config)
{
    struct shape shape;
    TRY(state_load(reader, &shape_table, 0, &shape));
    shape.architecture[sizeof shape.architecture - 1] = '\0';
    if (strcmp(shape.architecture, arch_layout.name) != 0)
        return state_incompatible("it was made on %s, and this host is %s", shape.architecture,
                                  arch_layout.name);
    if (shape.machine_version > MACHINE_VERSION)
        return state_incompatible("its machine has version %u, and this program knows up to %d",
                                  shape.machine_version, MACHINE_VERSION);
    if (shape.drive_count != config->backends.drive_count)
        return state_damaged("its machine has %u drives, not %zu", shape.drive_count,
                             config->backends.drive_count);

    config->vcpus = shape.vcpus;
    config->memory_bytes = shape.memory_bytes;
    config->backends.disk_bytes = shape.disk_bytes;
    return NULL;
}

struct disk_load {
    struct overlay *disk;
    const struct snapshot_layers *layers;
    const struct layer_id *id;
};

static struct error *load_disk(void *context)
{
    const struct disk_load *load = context;
    return overlay_load(load->disk, load->layers->disk, load->layers->depth, load->id);
}

static struct error *read_top(int fd, struct layer **top, void **state, size_t *size)
{
    TRY(layer_read(fd, top));
    if ((*top)->info.content != LAYER_MEMORY)
        return state_damaged("the layer is a disk's");
    return layer_read_state(fd, state, size);
}

struct error *snapshot_restore(struct vm_config *config, const struct snapshot_layers *layers,
                               struct lineage *lineage, struct vm **vm)
{
    AUTO(layer_free) struct layer *top = NULL;
    AUTO_FREE void *state = NULL;
    size_t state_size = 0;
    TRY(error_wrap(read_top(layers->memory[layers->depth - 1], &top, &state, &state_size),
                   "read the memory layer"));
    struct state_reader reader = {state, state_size};
    TRY(load_shape(&reader, config));

    AUTO_LAYER_MAP struct layer_map map = {0};
    struct layer_info expected = {LAYER_MEMORY, .size = config->memory_bytes, .id = top->info.id};
    TRY(layer_map_load(layers->memory, layers->depth, &expected, &map));

    TRY(vm_new(config, vm));
    struct board *board = vm_board(*vm);
    TRY(memory_layers_map(vm_memory(*vm), &map, layers->memory, MEMORY_MAPPINGS_MAX));
    TRY(loop_call(board_loop(board), load_disk,
                  &(struct disk_load){board_disk(board), layers, &expected.id}));
    TRY(vm_load_state(*vm, &reader));
    lineage->head = expected.id;
    return NULL;
}

struct disk_save {
    struct overlay *disk;
    const struct snapshot_target *target;
    const struct layer_id *parent;
};

static struct error *save_disk(void *context)
{
    const struct disk_save *save = context;
    const struct snapshot_target *target = save->target;
    return overlay_finish_top(save->disk, &target->id, save->parent, target->disk,
                              target->next_disk_top);
}

struct error *snapshot_save(struct vm *vm, const struct vm_config *config, struct lineage *lineage,
                            const struct snapshot_target *target)
{
    AUTO_STATE_WRITER struct state_writer state = {0};
    TRY(save_shape(config, &state));
    TRY(vm_save_state(vm, &state));

    /* After the state, since KVM may write to guest memory as it hands that out. */
    struct guest_memory *memory = vm_memory(vm);
    struct bitmap *dirty = guest_memory_dirty(memory);
    TRY(vm_collect_dirty(vm, dirty));

    AUTO_LAYER_INDEX struct layer_index index = {0};
    struct layer_info info = {LAYER_MEMORY, (uint32_t)guest_memory_page_size(memory),
                              config->memory_bytes, target->id, lineage->head};
    TRY(memory_layers_write(memory, dirty, target->memory, &index));
    TRY(layer_finish(target->memory, &info, index.extents, index.count, state.data, state.size));

    /* The last step that can fail, and the first that cannot be undone. */
    struct board *board = vm_board(vm);
    TRY(loop_call(board_loop(board), save_disk,
                  &(struct disk_save){board_disk(board), target, &lineage->head}));
    bitmap_clear_all(dirty);
    lineage->head = target->id;
    return NULL;
}
