/*
 * usage: bench-queues [PART OF A ROW'S NAME]
 * Drives each device's queue without KVM, against plain io_uring. Prints a line of JSON a row.
 */
#include <stdio.h>

#include "base/io.h"
#include "base/log.h"
#include "tests/bench/native/trial.h"

static const struct row rows[] = {
    {"blk, 4 KiB random reads", &block_workload, 4 * KIB, 32, 4000, true},
    {"blk, 4 KiB random writes", &block_workload, 4 * KIB, 32, 1000, false},
    {"blk, 1 MiB sequential reads", &block_workload, MIB, 4, 200, true},
    {"blk, 1 MiB sequential writes", &block_workload, MIB, 4, 200, false},
    {"net, 1514 B frames from the guest", &net_workload, 1514, 32, 4000, false},
    {"net, 1514 B frames to the guest", &net_workload, 1514, 32, 4000, true},
    {"net, 64 KiB frames from the guest", &net_workload, 64 * KIB, 4, 2000, false},
    {"net, 64 KiB frames to the guest", &net_workload, 64 * KIB, 4, 2000, true},
    {"vsock, from the guest", &vsock_workload, 64 * KIB, 4, 2000, false},
    {"vsock, to the guest", &vsock_workload, 64 * KIB, 4, 2000, true},
};

static struct error *run(const char *wanted)
{
    AUTO_FREE uint8_t *source = malloc(SOURCE_BYTES);
    TRY(source ? random_bytes(source, SOURCE_BYTES) : error_no_memory());
    for (const struct row *row = rows; row < rows + ARRAY_SIZE(rows); row++) {
        struct outcome outcome = {0};
        if (!strstr(row->name, wanted))
            continue;
        TRY(error_wrap(trial_run(row, source, &outcome), "%s", row->name));
        printf("{\"name\": \"%s\", \"device_mib_per_s\": %.1f, \"plain_mib_per_s\": %.1f}\n",
               row->name, outcome.device_mib_per_s, outcome.plain_mib_per_s);
    }
    return NULL;
}

int main(int count, char **arguments)
{
    log_set_name("bench-queues");
    struct error *error = run(count > 1 ? arguments[1] : "");
    int status = error ? EXIT_FAILURE : EXIT_SUCCESS;
    log_error(error);
    return status;
}
