#include <sys/socket.h>

#include "base/io.h"
#include "rootfs/protocol/channel.h"
#include "tests/unit/unit.h"

struct pair {
    struct channel near, far;
};

static struct pair open_pair(void)
{
    int fds[2];
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), 0);
    return (struct pair){{fds[0], AGENT_ANSWER_MAX}, {fds[1], AGENT_ANSWER_MAX}};
}

static void close_pair(struct pair *pair)
{
    channel_release(&pair->near);
    channel_release(&pair->far);
    fd_close(&pair->near.fd);
    fd_close(&pair->far.fd);
}
#define AUTO_PAIR __attribute__((cleanup(close_pair)))

/* Agents in old snapshots speak these very bytes. */
static const uint8_t exec_bytes[] = {
    38, 0, 0, 0, 17, 0,                             /* EXEC */
    8,  0, 0, 0, 32, 0, 2,   1,   0, 0, 0, 0, 0, 0, /* ID */
    3,  0, 0, 0, 33, 0, 'l', 's', 0,                /* ARGUMENT */
    3,  0, 0, 0, 33, 0, '-', 'l', 0,                /* ARGUMENT */
    0,  0, 0, 0, 40, 0,                             /* LIVE */
};

TEST(a_message_has_exactly_these_bytes)
{
    AUTO_PAIR struct pair pair = open_pair();
    channel_begin(&pair.near, MESSAGE_EXEC);
    channel_put_number(&pair.near, TAG_ID, 0x102);
    channel_put_text(&pair.near, TAG_ARGUMENT, "ls");
    channel_put_text(&pair.near, TAG_ARGUMENT, "-l");
    channel_put_text(&pair.near, TAG_USER, NULL);
    channel_put_flag(&pair.near, TAG_TERMINAL, false);
    channel_put_flag(&pair.near, TAG_LIVE, true);
    ck_assert_uint_eq(channel_unsent(&pair.near), sizeof exec_bytes);
    ck_assert_mem_eq(pair.near.output.data, exec_bytes, sizeof exec_bytes);
}

TEST(a_message_is_delivered_only_when_its_last_byte_has_come)
{
    AUTO_PAIR struct pair pair = open_pair();
    struct message message = {0};
    for (size_t i = 0; i < sizeof exec_bytes; i++) {
        ck_assert_int_eq(message.type, 0);
        assert_ok(write_all(pair.near.fd, &exec_bytes[i], 1));
        assert_ok(channel_read_some(&pair.far));
        assert_ok(channel_next(&pair.far, &message));
    }
    ck_assert_int_eq(message.type, MESSAGE_EXEC);
    ck_assert_uint_eq(message_number(&message, TAG_ID, 0), 0x102);
    ck_assert(message_has(&message, TAG_LIVE) && !message_has(&message, TAG_TERMINAL));
    struct span rest = message.fields;
    ck_assert_str_eq(message_next_text(&rest, TAG_ARGUMENT), "ls");
    ck_assert_str_eq(message_next_text(&rest, TAG_ARGUMENT), "-l");
    ck_assert_ptr_null(message_next_text(&rest, TAG_ARGUMENT));
}

TEST(unknown_tags_are_skipped_and_misshapen_fields_are_absent)
{
    static const uint8_t fields[] = {
        1,    0,    0,    0,    0xff, 0xff, 7,        /* a tag of the future */
        2,    0,    0,    0,    32,   0,    1,   2,   /* a short number */
        2,    0,    0,    0,    35,   0,    'a', 'b', /* a text without its NUL */
        2,    0,    0,    0,    64,   0,    '/', 0,   /* a sound text */
        0xff, 0xff, 0xff, 0xff, 3,    0,    1,        /* longer than the message */
    };
    struct message message = {MESSAGE_EXEC, {fields, sizeof fields}};
    ck_assert_uint_eq(message_number(&message, TAG_ID, 99), 99);
    ck_assert_ptr_null(message_text(&message, TAG_USER));
    ck_assert_str_eq(message_text(&message, TAG_PATH), "/");
    ck_assert(!message_has(&message, TAG_BYTES));
}

TEST(an_oversized_message_is_refused_before_it_is_read)
{
    AUTO_PAIR struct pair pair = open_pair();
    struct message message;
    assert_ok(write_all(pair.near.fd, (uint8_t[]){0xff, 0xff, 0xff, 0xff, 3, 0}, 6));
    assert_fails(channel_receive(&pair.far, &message), "4294967295 bytes");
}

TEST(an_end_in_the_middle_of_a_message_is_an_error)
{
    AUTO_PAIR struct pair pair = open_pair();
    struct message message;
    assert_ok(write_all(pair.near.fd, exec_bytes, sizeof exec_bytes - 1));
    fd_close(&pair.near.fd);
    assert_fails(channel_receive(&pair.far, &message), "closed");
}

TEST(a_file_travels_in_chunks_and_what_follows_the_messages_is_kept)
{
    static uint8_t content[AGENT_CHUNK_BYTES + 10];
    unit_pattern(content, sizeof content, 1);
    AUTO_CLOSE int file = unit_file(content, sizeof content);
    AUTO_PAIR struct pair pair = open_pair();
    ck_assert_int_eq(channel_queue_read(&pair.near, file, UINT64_MAX), AGENT_CHUNK_BYTES);
    ck_assert_int_eq(channel_queue_read(&pair.near, file, 4), 4);
    channel_put_number(&pair.near, TAG_STREAM, STREAM_STDERR);
    buffer_append_text(&pair.near.output, "raw");
    assert_ok(channel_flush(&pair.near));

    struct message message;
    assert_ok(channel_receive(&pair.far, &message));
    ck_assert_uint_eq(message_bytes(&message, TAG_BYTES).size, AGENT_CHUNK_BYTES);
    ck_assert_mem_eq(message_bytes(&message, TAG_BYTES).data, content, AGENT_CHUNK_BYTES);
    assert_ok(channel_receive(&pair.far, &message));
    ck_assert_mem_eq(message_bytes(&message, TAG_BYTES).data, content + AGENT_CHUNK_BYTES, 4);
    ck_assert_uint_eq(message_number(&message, TAG_STREAM, 0), STREAM_STDERR);
    ck_assert_uint_eq(channel_unparsed(&pair.far).size, 3);
}
