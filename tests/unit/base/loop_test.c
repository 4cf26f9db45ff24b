#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>

#include "base/loop.h"
#include "tests/unit/unit.h"

struct probe {
    struct loop_operation operation;
    int calls, result;
};

static void record(struct loop_operation *operation, int result)
{
    struct probe *probe = CONTAINER_OF(operation, struct probe, operation);
    probe->calls++;
    probe->result = result;
}

static struct loop *new_loop(void)
{
    struct loop *loop;
    assert_ok(loop_new(&loop));
    return loop;
}

static int add(struct loop *loop, int fd)
{
    int slot;
    assert_ok(loop_add_file(loop, fd, &slot));
    return slot;
}

TEST(more_operations_than_the_ring_holds_all_complete)
{
    enum {
        COUNT = 2000
    };
    static uint8_t data[COUNT], copy[COUNT];
    static struct probe probes[COUNT];
    static struct iovec parts[COUNT];
    unit_pattern(data, COUNT, 1);
    AUTO(loop_free) struct loop *loop = new_loop();
    AUTO_CLOSE int fd = unit_file(data, COUNT);
    int slot = add(loop, fd);

    for (size_t i = 0; i < COUNT; i++) {
        probes[i].operation.complete = record;
        parts[i] = (struct iovec){&copy[i], 1};
        loop_read(loop, &probes[i].operation, slot, &parts[i], 1, i);
    }
    for (size_t i = 0; i < COUNT; i++) {
        while (probes[i].operation.busy)
            assert_ok(loop_turn(loop, true));
        ck_assert(probes[i].calls == 1 && probes[i].result == 1);
    }
    ck_assert_mem_eq(copy, data, COUNT);
}

TEST(a_watch_reports_each_signal_until_it_is_cancelled)
{
    AUTO(loop_free) struct loop *loop = new_loop();
    AUTO_CLOSE int fd = eventfd(0, 0);
    struct probe probe = {.operation.complete = record};
    loop_watch(loop, &probe.operation, add(loop, fd));

    for (int signals = 1; signals <= 3; signals++) {
        eventfd_write(fd, 1);
        while (probe.calls < signals)
            assert_ok(loop_turn(loop, true));
        assert_ok(loop_turn(loop, false));
        ck_assert_int_eq(probe.calls, signals);
    }
    assert_ok(loop_finish(loop, &probe.operation));
    ck_assert_int_eq(probe.result, -ECANCELED);
}

TEST(releasing_removed_files_closes_them_and_disturbs_no_waiting_operation)
{
    AUTO(loop_free) struct loop *loop = new_loop();
    AUTO_CLOSE int event = eventfd(0, 0);
    struct probe probe = {.operation.complete = record};
    loop_poll(loop, &probe.operation, add(loop, event), POLLIN);
    assert_ok(loop_turn(loop, false));

    int ends[2];
    ck_assert_int_eq(pipe(ends), 0);
    int slot = add(loop, ends[1]);
    close(ends[1]);
    ck_assert_int_eq(poll(&(struct pollfd){ends[0], POLLIN}, 1, 0), 0);
    loop_remove_file(loop, &slot);
    assert_ok(loop_release_removed_files(loop));
    char byte;
    ck_assert_int_eq(read(ends[0], &byte, 1), 0);

    ck_assert_int_eq(probe.calls, 0);
    eventfd_write(event, 1);
    while (probe.operation.busy)
        assert_ok(loop_turn(loop, true));
    ck_assert_int_eq(probe.result, POLLIN);
}

static void *run(void *loop)
{
    return loop_run(loop);
}

static struct error *tell_thread(void *thread)
{
    *(pthread_t *)thread = pthread_self();
    return error_guest("from the loop");
}

TEST(a_call_runs_on_the_loops_thread_and_brings_its_error_back)
{
    AUTO(loop_free) struct loop *loop = new_loop();
    pthread_t thread, seen;
    loop_expect_thread(loop);
    ck_assert_int_eq(pthread_create(&thread, NULL, run, loop), 0);
    assert_fails(loop_call(loop, tell_thread, &seen), "from the loop");
    ck_assert(pthread_equal(seen, thread));

    void *error;
    loop_quit(loop);
    pthread_join(thread, &error);
    assert_ok(error);
}
