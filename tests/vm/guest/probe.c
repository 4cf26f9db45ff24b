#include "tests/vm/guest/probe.h"

enum {
    ANY = -1
};

static const struct {
    const char *name;
    int operand_count;
    void (*run)(char **operands);
} commands[] = {
    {"stamp", 4, command_stamp},     /* PATH FIRST COUNT TAG */
    {"stamps", ANY, command_stamps}, /* PATH...: a line each, with runs of pages as TAG*COUNT */
    {"work", 1, command_work},       /* sleep|vector|disk: starts that on every processor */
    {"progress", 0,
     command_progress},            /* waits until all work has advanced; fails if any went wrong */
    {"clocks", 0, command_clocks}, /* prints nanoseconds and cycles since boot */
    {"tick", 0, command_tick},     /* sleeps as briefly as it can, for ever */
    {"echo", 2, command_echo},     /* tcp|udp|vsock PORT: serves in the background */
    {"hold", 4, command_hold},     /* tcp|vsock PORT SIZE PATH: see there */
    {"dial", 1, command_dial},     /* PORT: echoes on a vsock connection to the host */
    {"bulk", 2, command_bulk},     /* tcp|vsock PORT: takes and sends bytes, in the background */
    {"relay", 1, command_relay},   /* PORT: dials for its clients, in the background */
    {"await", 2, command_await},   /* ADDRESS PORT */
    {"ask", 2, command_ask},       /* ADDRESS PORT */
    {"frame", 1, command_frame},   /* INTERFACE */
    {"haul", 2, command_haul},     /* ADDRESS PORT */
    {"disk", 5, command_disk},     /* PATH read|write BLOCK DEPTH COUNT */
    {"spawn", 2, command_spawn},   /* PROGRAM COUNT */
    {"churn", 2, command_churn},   /* MIB UPDATES */
};

int main(int argc, char **argv)
{
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
        bool fits = commands[i].operand_count == ANY || commands[i].operand_count == argc - 2;
        if (argc > 1 && fits && strcmp(argv[1], commands[i].name) == 0) {
            commands[i].run(argv + 2);
            return EXIT_SUCCESS;
        }
    }
    errx(EXIT_FAILURE, "no such command");
}
