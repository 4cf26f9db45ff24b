#include <sys/socket.h>

#include "base/io.h"
#include "base/message.h"
#include "tests/unit/unit.h"

TEST(a_message_brings_its_descriptors_and_must_have_the_right_size)
{
    int pair[2];
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair), 0);
    AUTO_CLOSE int file = unit_file("x", 1);
    assert_ok(message_send(pair[0], "abcd", 4, (int[]){file, file}, 2, 0));
    assert_ok(message_send(pair[0], "abcde", 5, NULL, 0, 0));
    close(pair[0]);

    char text[4];
    AUTO_MESSAGE_FDS struct message_fds fds = {0};
    assert_ok(message_receive(pair[1], text, 4, &fds, 0));
    ck_assert_mem_eq(text, "abcd", 4);
    ck_assert_uint_eq(fds.count, 2);
    assert_ok(read_all_at(fds.fds[1], text, 1, 0));
    ck_assert_int_eq(text[0], 'x');

    assert_fails(message_receive(pair[1], text, 4, NULL, 0), "has 5 bytes, not 4");
    assert_fails(message_receive(pair[1], text, 4, NULL, 0), "closed the connection");
}
