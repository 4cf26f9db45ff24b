/* The agent's handling of calls, on a socket pair and the files of a scratch directory. */
#include <sys/socket.h>

#include "base/text.h"
#include "base/thread.h"
#include "rootfs/agent/agent.h"
#include "rootfs/agent/identity.h"
#include "tests/unit/scratch.h"

static struct agent agent;
static struct channel channel = {.message_max = AGENT_ANSWER_MAX};
static int agents_end;
static pthread_t thread;

static void *serve(void *unused)
{
    agent_serve(&agent, agents_end);
    return NULL;
}

static void start_agent(void)
{
    int fds[2];
    enter_scratch();
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), 0);
    channel.fd = fds[0];
    agents_end = fds[1];
    assert_ok(identity_new((struct identity_files){-1, -1, -1}, &agent.identity));
    assert_ok(thread_start(&thread, serve, NULL));
}

static void hang_up(void)
{
    shutdown(channel.fd, SHUT_RDWR);
    pthread_join(thread, NULL);
}

static void begin(enum message_type type, const char *name)
{
    AUTO_FREE char *path = text_format("%s/%s", scratch_path, name);
    channel_begin(&channel, type);
    channel_put_text(&channel, TAG_PATH, path);
}

static void queue_text(const char *text)
{
    channel_queue_chunk(&channel, &(struct span){(const uint8_t *)text, strlen(text) + 1});
}

static struct message expect(enum message_type type)
{
    struct message message;
    assert_ok(channel_flush(&channel));
    assert_ok(channel_receive(&channel, &message));
    ck_assert_int_eq(message.type, type);
    return message;
}

static void expect_text(enum message_type type, enum tag tag, const char *text)
{
    struct message message = expect(type);
    ck_assert_str_eq(message_text(&message, tag), text);
}

TEST(a_request_of_the_future_is_refused_and_the_connection_serves_on)
{
    start_agent();
    channel_begin(&channel, 9999);
    expect_text(MESSAGE_FAILED, TAG_CODE, "agent_too_old");
    begin(MESSAGE_STAT, "missing");
    expect_text(MESSAGE_FAILED, TAG_CODE, "file_not_found");
    hang_up();
}

TEST(the_rest_of_a_refused_stream_is_skipped)
{
    start_agent();
    begin(MESSAGE_WRITE, ".");
    expect_text(MESSAGE_FAILED, TAG_CODE, "is_a_directory");
    queue_text("late");
    channel_begin(&channel, MESSAGE_END);

    begin(MESSAGE_WRITE, "new/file");
    queue_text("content");
    channel_begin(&channel, MESSAGE_END);
    expect(MESSAGE_DONE);
    begin(MESSAGE_READ, "new/file");
    expect(MESSAGE_ENTRY);
    expect_text(MESSAGE_DATA, TAG_BYTES, "content");
    expect(MESSAGE_DONE);
    hang_up();
}

TEST(a_write_without_its_end_leaves_no_file)
{
    start_agent();
    begin(MESSAGE_WRITE, "new/file");
    queue_text("content");
    assert_ok(channel_flush(&channel));
    hang_up();
    ck_assert_int_eq(rmdir("new"), 0);
}

TEST(a_tree_is_sent_by_name_with_each_hard_link_once)
{
    start_agent();
    put_file("tree/b/file", "x");
    ck_assert_int_eq(link("tree/b/file", "tree/c"), 0);
    ck_assert_int_eq(symlink("/", "tree/a"), 0);
    begin(MESSAGE_READ_TREE, "tree/");
    expect_text(MESSAGE_ENTRY, TAG_PATH, ".");
    expect_text(MESSAGE_ENTRY, TAG_TARGET, "/");
    expect_text(MESSAGE_ENTRY, TAG_PATH, "b");
    expect_text(MESSAGE_ENTRY, TAG_PATH, "b/file");
    expect(MESSAGE_DATA);
    expect_text(MESSAGE_ENTRY, TAG_HARD_LINK, "b/file");
    expect(MESSAGE_DONE);
    hang_up();
}
