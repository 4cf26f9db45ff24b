/* Work whose speed the benchmark measures. Each command prints the seconds that it took. */
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>

#include "tests/vm/guest/probe.h"

#define DEPTH_MAX 64

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static uint64_t next_random(void)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return state >> 24;
}

static void *allocate(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MUST(memory != MAP_FAILED);
    return memset(memory, 1, size);
}

/* Direct I/O on a file that exists. Blocks under a mebibyte are taken at random. */
void command_disk(char **operands)
{
    bool writes = strcmp(operands[1], "write") == 0;
    uint64_t block = number(operands[2]), depth = number(operands[3]), count = number(operands[4]);
    int fd = open(operands[0], O_RDWR | O_DIRECT);
    struct stat status;
    aio_context_t context = 0;
    MUST(fd >= 0 && fstat(fd, &status) == 0 && depth <= MIN(DEPTH_MAX, count));
    MUST(syscall(SYS_io_setup, depth, &context) == 0);

    static struct iocb requests[DEPTH_MAX];
    struct iocb *idle[DEPTH_MAX];
    char *buffers = allocate(block * depth);
    for (size_t i = 0; i < depth; i++) {
        requests[i] = (struct iocb){.aio_lio_opcode = writes ? IOCB_CMD_PWRITE : IOCB_CMD_PREAD,
                                    .aio_fildes = (uint32_t)fd,
                                    .aio_buf = (uintptr_t)(buffers + i * block),
                                    .aio_nbytes = block,
                                    .aio_data = i};
        idle[i] = &requests[i];
    }

    double start = now();
    for (uint64_t started = 0, done = 0, idle_count = depth; done < count; done += idle_count) {
        uint64_t batch = MIN(idle_count, count - started);
        for (size_t i = 0; i < batch; i++, started++)
            idle[i]->aio_offset = (int64_t)((block < MIB ? next_random() : started) %
                                            ((uint64_t)status.st_size / block) * block);
        MUST(syscall(SYS_io_submit, context, batch, idle) == (long)batch);
        struct io_event events[DEPTH_MAX];
        long ended = syscall(SYS_io_getevents, context, 1, depth, events, NULL);
        MUST(ended > 0);
        for (idle_count = 0; idle_count < (uint64_t)ended; idle_count++) {
            MUST(events[idle_count].res == (int64_t)block);
            idle[idle_count] = &requests[events[idle_count].data];
        }
    }
    printf("%f\n", now() - start);
}

void command_spawn(char **operands)
{
    for (uint64_t count = number(operands[1]); count > 0; count--) {
        double start = now();
        pid_t child = 0;
        int status;
        MUST(posix_spawn(&child, operands[0], NULL, NULL, (char *[]){operands[0], NULL}, environ) ==
             0);
        MUST(waitpid(child, &status, 0) == child && status == 0);
        printf("%f\n", now() - start);
    }
}

/* Fills fresh memory, then updates it at random, and prints the time of each. */
void command_churn(char **operands)
{
    size_t size = number(operands[0]) * MIB;
    double start = now();
    volatile uint64_t *words = allocate(size);
    double filled = now();
    for (uint64_t count = number(operands[1]); count > 0; count--)
        words[next_random() % (size / sizeof *words)]++;
    printf("%f\n%f\n", filled - start, now() - filled);
}
