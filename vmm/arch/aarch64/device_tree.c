#include "vmm/arch/aarch64/device_tree.h"

#include <inttypes.h>
#include <libfdt.h>
#include <stdio.h>

#include "base/io.h"
#include "vmm/arch/aarch64/layout.h"
#include "vmm/arch/arch.h"

/*
 * A panic reboots at once, and with "panic_warm" Linux asks for that with another PSCI call than
 * for a reboot. That tells them apart even in a kernel that has no driver for the panic device. Our
 * devices reach all of memory, so a large guest can spare the 64 MiB of "swiotlb".
 */
#define MACHINE_CMDLINE "console=ttyS0 reboot=panic_warm panic=-1 swiotlb=noforce"

#define GIC_HANDLE 1
#define SERIAL_CLOCK_HZ 1843200
#define SEED_BYTES 64

/* The cells of an interrupt: its kind, its number among those of that kind, and its trigger. */
enum {
    SHARED = 0,
    PRIVATE = 1,
    FIRST_PRIVATE = 16,
    RISING_EDGE = 1,
    HIGH_LEVEL = 4
};

/* libfdt's sequential writer. Once a step has failed, the rest do nothing. */
struct tree {
    void *blob;
    int failure;
};

#define STEP(tree, function, ...)                                                                  \
    ((tree)->failure = (tree)->failure ?: function((tree)->blob, ##__VA_ARGS__))

/* A list of strings is one literal, with NULs in between. */
#define add_text(tree, name, literal) STEP(tree, fdt_property, name, literal, sizeof(literal))
#define add_flag(tree, name) STEP(tree, fdt_property, name, "", 0)
#define add_cells(tree, name, ...)                                                                 \
    add_cell_array(tree, name, (uint32_t[]){__VA_ARGS__}, ARRAY_SIZE(((uint32_t[]){__VA_ARGS__})))
#define WIDE(number) (uint32_t)((uint64_t)(number) >> 32), (uint32_t)(number)

static void add_cell_array(struct tree *tree, const char *name, uint32_t *cells, size_t count)
{
    for (size_t i = 0; i < count; i++)
        cells[i] = cpu_to_fdt32(cells[i]);
    STEP(tree, fdt_property, name, cells, (int)(count * sizeof cells[0]));
}

static void begin_node_at(struct tree *tree, const char *kind, uint64_t address)
{
    char name[64];
    snprintf(name, sizeof name, "%s@%" PRIx64, kind, address);
    STEP(tree, fdt_begin_node, name);
}

static void begin_device(struct tree *tree, const char *kind, const char *compatible,
                         uint64_t address, uint64_t size)
{
    begin_node_at(tree, kind, address);
    STEP(tree, fdt_property, "compatible", compatible, (int)strlen(compatible) + 1);
    add_cells(tree, "reg", WIDE(address), WIDE(size));
}

static void add_choices(struct tree *tree, const struct described_machine *machine,
                        const uint8_t seed[static SEED_BYTES])
{
    char cmdline[sizeof MACHINE_CMDLINE + MACHINE_CMDLINE_MAX + 1];
    snprintf(cmdline, sizeof cmdline, MACHINE_CMDLINE " %s", machine->cmdline);
    STEP(tree, fdt_begin_node, "chosen");
    STEP(tree, fdt_property, "bootargs", cmdline, (int)strlen(cmdline) + 1);
    if (machine->image.initrd_end > machine->image.initrd_start) {
        add_cells(tree, "linux,initrd-start", WIDE(machine->image.initrd_start));
        add_cells(tree, "linux,initrd-end", WIDE(machine->image.initrd_end));
    }
    STEP(tree, fdt_property, "kaslr-seed", seed, sizeof(uint64_t));
    STEP(tree, fdt_property, "rng-seed", seed + sizeof(uint64_t), SEED_BYTES - sizeof(uint64_t));
    STEP(tree, fdt_end_node);
}

static void add_memory(struct tree *tree, uint64_t size)
{
    begin_node_at(tree, "memory", USABLE_RAM_ADDRESS);
    add_text(tree, "device_type", "memory");
    add_cells(tree, "reg", WIDE(USABLE_RAM_ADDRESS), WIDE(RAM_ADDRESS + size - USABLE_RAM_ADDRESS));
    STEP(tree, fdt_end_node);
}

static void add_processors(struct tree *tree, size_t count)
{
    STEP(tree, fdt_begin_node, "cpus");
    add_cells(tree, "#address-cells", 1);
    add_cells(tree, "#size-cells", 0);
    for (size_t i = 0; i < count; i++) {
        begin_node_at(tree, "cpu", vcpu_affinity(i));
        add_text(tree, "device_type", "cpu");
        add_text(tree, "compatible", "arm,armv8");
        add_cells(tree, "reg", vcpu_affinity(i));
        add_text(tree, "enable-method", "psci");
        STEP(tree, fdt_end_node);
    }
    STEP(tree, fdt_end_node);

    STEP(tree, fdt_begin_node, "psci");
    add_text(tree, "compatible", "arm,psci-1.0\0arm,psci-0.2");
    add_text(tree, "method", "hvc");
    STEP(tree, fdt_end_node);
}

static void add_interrupt_controller(struct tree *tree, size_t vcpu_count)
{
    begin_node_at(tree, "interrupt-controller", GIC_DISTRIBUTOR_ADDRESS);
    add_text(tree, "compatible", "arm,gic-v3");
    add_cells(tree, "reg", WIDE(GIC_DISTRIBUTOR_ADDRESS), WIDE(GIC_DISTRIBUTOR_BYTES),
              WIDE(GIC_REDISTRIBUTORS_ADDRESS), WIDE(vcpu_count * GIC_REDISTRIBUTOR_BYTES));
    add_flag(tree, "interrupt-controller");
    add_cells(tree, "#interrupt-cells", 3);
    add_cells(tree, "#address-cells", 0);
    add_cells(tree, "phandle", GIC_HANDLE);
    STEP(tree, fdt_end_node);
}

/* The binding's order includes the secure timer and the hypervisor's, which a guest never sees. */
static void add_timer(struct tree *tree)
{
#define TIMER(interrupt) PRIVATE, (interrupt)-FIRST_PRIVATE, HIGH_LEVEL
    STEP(tree, fdt_begin_node, "timer");
    add_text(tree, "compatible", "arm,armv8-timer");
    add_cells(tree, "interrupts", TIMER(29), TIMER(PHYSICAL_TIMER_INTERRUPT),
              TIMER(VIRTUAL_TIMER_INTERRUPT), TIMER(26));
    add_flag(tree, "always-on");
    STEP(tree, fdt_end_node);
}

static void add_devices(struct tree *tree, size_t place_count)
{
    begin_device(tree, "serial", "ns16550a", SERIAL_ADDRESS, SERIAL_REGISTER_COUNT);
    add_cells(tree, "interrupts", SHARED, SERIAL_INTERRUPT, RISING_EDGE);
    add_cells(tree, "clock-frequency", SERIAL_CLOCK_HZ);
    STEP(tree, fdt_end_node);

    begin_device(tree, "pvpanic", "qemu,pvpanic-mmio", PANIC_ADDRESS, 1);
    STEP(tree, fdt_end_node);

    begin_device(tree, "rng", "microsoft,vmgenid", GENERATION_ID_ADDRESS, GENERATION_ID_BYTES);
    add_cells(tree, "interrupts", SHARED, GENERATION_INTERRUPT, RISING_EDGE);
    STEP(tree, fdt_end_node);

    for (uint32_t place = 0; place < place_count; place++) {
        begin_device(tree, "virtio", "virtio,mmio", VIRTIO_ADDRESS + (uint64_t)place * PLACE_BYTES,
                     PLACE_BYTES);
        add_cells(tree, "interrupts", SHARED, VIRTIO_INTERRUPT + place, RISING_EDGE);
        add_flag(tree, "dma-coherent");
        STEP(tree, fdt_end_node);
    }
}

struct error *device_tree_write(struct guest_memory *memory,
                                const struct described_machine *machine)
{
    uint8_t seed[SEED_BYTES];
    TRY(random_bytes(seed, sizeof seed));
    AUTO_FREE void *blob = malloc(DEVICE_TREE_BYTES);
    if (!blob)
        return error_no_memory();

    struct tree *tree = &(struct tree){blob};
    STEP(tree, fdt_create, DEVICE_TREE_BYTES);
    STEP(tree, fdt_finish_reservemap);
    STEP(tree, fdt_begin_node, "");
    add_text(tree, "model", "Cloche");
    add_text(tree, "compatible", "linux,dummy-virt");
    add_cells(tree, "#address-cells", 2);
    add_cells(tree, "#size-cells", 2);
    add_cells(tree, "interrupt-parent", GIC_HANDLE);
    add_choices(tree, machine, seed);
    add_memory(tree, guest_memory_size(memory));
    add_processors(tree, machine->vcpu_count);
    add_interrupt_controller(tree, machine->vcpu_count);
    add_timer(tree);
    add_devices(tree, machine->place_count);
    STEP(tree, fdt_end_node);
    STEP(tree, fdt_finish);
    if (tree->failure)
        return error_host(0, "build the device tree: %s", fdt_strerror(tree->failure));
    return guest_memory_write(memory, GUEST_ADDRESS(DEVICE_TREE_ADDRESS), blob,
                              fdt_totalsize(blob));
}
