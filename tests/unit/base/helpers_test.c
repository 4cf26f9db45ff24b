#include <sys/socket.h>

#include "base/buffer.h"
#include "base/io.h"
#include "base/relay.h"
#include "base/text.h"
#include "base/thread.h"
#include "tests/unit/scratch.h"

TEST(a_buffer_that_could_not_grow_stays_failed)
{
    AUTO_BUFFER struct buffer buffer = {0};
    buffer_append_text(&buffer, "abc");
    buffer_consume(&buffer, 1);
    ck_assert_ptr_null(buffer_reserve(&buffer, SIZE_MAX));
    buffer_append_text(&buffer, "d");
    ck_assert(buffer.failed && buffer.size == 2);
    ck_assert_mem_eq(buffer.data, "bc", 2);
}

TEST(a_number_is_digits_and_nothing_else)
{
    uint64_t number;
    ck_assert(text_to_number("0755", 8, &number) && number == 0755);
    static const char *const refused[] = {"", " 1", "-1", "+1", "1 ", "a", "18446744073709551616"};
    for (size_t i = 0; i < ARRAY_SIZE(refused); i++)
        ck_assert_msg(!text_to_number(refused[i], 10, &number), "\"%s\"", refused[i]);
}

TEST(removing_a_tree_follows_no_link)
{
    enter_scratch();
    put_file("outside/file", "");
    put_file("tree/deep/er/file", "");
    ck_assert_int_eq(symlink("../outside", "tree/link"), 0);
    ck_assert_int_eq(remove_tree("tree"), 0);
    ck_assert(!exists("tree") && exists("outside/file"));
    ck_assert_int_eq(remove_tree("tree"), -1);
}

static void *run_relay(void *argument)
{
    int *fds = argument;
    relay_sockets(fds[1], fds[2]);
    return NULL;
}

TEST(a_relay_passes_a_half_close_on_and_ends_after_both)
{
    int fds[4];
    char text[8];
    pthread_t thread;
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), 0);
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, fds + 2), 0);
    assert_ok(thread_start(&thread, run_relay, fds));
    assert_ok(write_all(fds[0], "ask", 3));
    shutdown(fds[0], SHUT_WR);
    ck_assert_int_eq(recv(fds[3], text, sizeof text, MSG_WAITALL), 3);

    assert_ok(write_all(fds[3], "answer", 6));
    close(fds[3]);
    ck_assert_int_eq(recv(fds[0], text, sizeof text, MSG_WAITALL), 6);
    ck_assert_mem_eq(text, "answer", 6);
    pthread_join(thread, NULL);
}
