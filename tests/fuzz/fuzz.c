#include "tests/fuzz/fuzz.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>

#include "base/io.h"
#include "base/text.h"
#include "base/tree.h"

#define PATTERN_PERIOD 65521
#define WATCHED_DESCRIPTORS 128

int LLVMFuzzerInitialize(int *argument_count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static uint8_t pattern[PATTERN_PERIOD + PATTERN_BYTES];
static const char *seed_directory;
static char *scratch;

/* On standard output, since a run's standard error is closed to keep the product's log out. */
void fuzz_fail(const char *file, int line, const char *what)
{
    dprintf(STDOUT_FILENO, "%s:%d: check failed: %s\n", file, line, what);
    abort();
}

uint64_t take_number(struct span *input, size_t bytes)
{
    uint64_t number = 0;
    bytes = MIN(bytes, input->size);
    for (size_t i = 0; i < bytes; i++)
        number |= (uint64_t)input->data[i] << 8 * i;
    if (bytes)
        span_advance(input, bytes);
    return number;
}

uint8_t take_byte(struct span *input)
{
    return (uint8_t)take_number(input, 1);
}

size_t take_below(struct span *input, size_t limit)
{
    return take_number(input, limit <= 0x100 ? 1 : limit <= 0x10000 ? 2 : 4) % limit;
}

bool take_chance(struct span *input, unsigned odds)
{
    return take_below(input, odds) == odds - 1;
}

size_t take_size(struct span *input, size_t limit)
{
    return take_below(input, (limit >> take_below(input, 64 - __builtin_clzll(limit | 1))) + 1);
}

uint64_t take_wild(struct span *input, uint64_t usual)
{
    uint8_t choice = take_byte(input);
    uint64_t offset = (uint64_t)(int8_t)take_byte(input);
    switch (choice % 4) {
    case 0:
        return usual + offset;
    case 1:
        return offset;
    case 2:
        return (UINT64_C(1) << choice / 4) + (offset % 2 ? offset : 0);
    default:
        return take_number(input, sizeof(uint64_t));
    }
}

struct span take_span(struct span *input, size_t limit)
{
    size_t size = take_below(input, limit + 1);
    struct span taken = {input->data, MIN(size, input->size)};
    if (taken.size)
        span_advance(input, taken.size);
    return taken;
}

void take_damage(struct span *input, uint8_t *data, size_t size)
{
    for (size_t count = 1 + take_below(input, 3); size > 0 && count > 0; count--) {
        size_t offset = take_below(input, size);
        struct span bytes = take_span(input, 8);
        if (bytes.size)
            memcpy(data + offset, bytes.data, MIN(bytes.size, size - offset));
    }
}

const uint8_t *fuzz_pattern(uint64_t position)
{
    return pattern + position % PATTERN_PERIOD;
}

static void make_pattern(void)
{
    unsigned short state[3] = {1, 2, 3};
    for (size_t i = 0; i < sizeof pattern; i++)
        pattern[i] =
            i < PATTERN_PERIOD ? (uint8_t)(nrand48(state) >> 16) : pattern[i - PATTERN_PERIOD];
}

int fuzz_file(struct span bytes)
{
    int fd = memfd_create("fuzz", MFD_CLOEXEC);
    CHECK(fd >= 0);
    CHECK_OK(write_all_at(fd, bytes.data, bytes.size, 0));
    return fd;
}

static void remove_scratch(void)
{
    remove_tree(scratch);
}

const char *fuzz_scratch(void)
{
    scratch = text_format("%s/cloche-fuzz-XXXXXX", getenv("TMPDIR") ?: "/tmp");
    CHECK(scratch && mkdtemp(scratch));
    atexit(remove_scratch);
    return scratch;
}

void fuzz_seed(struct span bytes)
{
    static unsigned count;
    AUTO_FREE char *path = text_format("%s/seed-%03u", seed_directory, count++);
    CHECK(path);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    CHECK(fd >= 0);
    CHECK_OK(write_all(fd, bytes.data, bytes.size));
}

void fuzz_seed_noise(size_t count, size_t size)
{
    for (size_t i = 0; i < count; i++)
        fuzz_seed((struct span){fuzz_pattern(i * (size + 1)), size - i % 4 * size / 4});
}

/* libFuzzer leaves alone the options that start with two dashes. */
int LLVMFuzzerInitialize(int *argument_count, char ***arguments)
{
    signal(SIGPIPE, SIG_IGN);
    make_pattern();
    fuzz_set_up();
    for (int i = 1; i < *argument_count; i++)
        if ((seed_directory = text_after((*arguments)[i], "--write-seeds=")))
            fuzz_make_seeds();
    return 0;
}

static int count_closed_descriptors(void)
{
    struct pollfd fds[WATCHED_DESCRIPTORS];
    int count = 0;
    for (int fd = 0; fd < WATCHED_DESCRIPTORS; fd++)
        fds[fd] = (struct pollfd){fd};
    CHECK(TEMP_FAILURE_RETRY(poll(fds, ARRAY_SIZE(fds), 0)) >= 0);
    for (int fd = 0; fd < WATCHED_DESCRIPTORS; fd++)
        count += fds[fd].revents == POLLNVAL;
    return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int closed_before = count_closed_descriptors();
    fuzz_run((struct span){data, size});
    CHECK(count_closed_descriptors() == closed_before);
    return 0;
}
