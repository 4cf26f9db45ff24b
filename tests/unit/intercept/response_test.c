#include "base/text.h"
#include "tests/unit/intercept/stage.h"

#define OK "HTTP/1.1 200 OK\r\n"
#define CHUNKED OK "Transfer-Encoding: chunked\r\n\r\n"
#define CLOSE_LINE "Connection: close\r\n"
#define UPGRADE_LINES "Connection: Upgrade\r\nUpgrade: websocket\r\n"
#define SWITCHING "HTTP/1.1 101 Switching Protocols\r\n" UPGRADE_LINES
#define UPGRADE_GET "GET / HTTP/1.1\r\n" HOST_LINE UPGRADE_LINES
#define UPLOAD "PUT / HTTP/1.1\r\n" HOST_LINE "Content-Length: 4\r\n"
#define CUT_SHORT "the server closed the connection before its response was complete"

static void ask(const char *request)
{
    begin_talk();
    guest_says(request);
    ck_assert_uint_gt(talk->server.unsent.size, 0);
    talk->server.unsent.size = 0;
}

static void assert_passed(const char *response, const char *expected)
{
    server_says(response);
    assert_gets(guest, expected);
}

static void assert_bad_gateway(const char *reason)
{
    AUTO_FREE char *response = refusal_text("502 Bad Gateway", reason);
    AUTO_FREE char *record = text_format("failed: %s\n", reason);
    assert_gets(guest, response);
    assert_records(record);
    ck_assert_int_eq(talk->over, ENDING_CLEAN);
}

TEST(every_part_of_a_response_is_scrubbed_wherever_it_is_cut)
{
    static const char response[] = "HTTP/1.1 200 " VALUE "\r\n" VALUE ": <" VALUE
                                   ">\r\nContent-Length: 16\r\n\r\n<" VALUE ">s";
    for (size_t cut = 0; cut < strlen(response); cut++) {
        ask(PLAIN_GET);
        party_says(&talk->server, response, cut);
        assert_passed(response + cut, "HTTP/1.1 200 " MASK "\r\n" MASK ": <" MASK
                                      ">\r\nContent-Length: 16\r\n\r\n<" MASK ">s");
        ck_assert_int_eq(talk->over, ENDING_NONE);
    }
}
END_TEST

TEST(a_header_whose_colon_is_part_of_a_value_is_dropped)
{
    set_secret("user: password", "[]", "[]");
    ask(PLAIN_GET);
    assert_passed("HTTP/1.1 204 No Content\r\nuser:password\r\n\r\n", NO_CONTENT);
}
END_TEST

TEST(chunks_stream_at_once_and_are_scrubbed_across_their_ends)
{
    ask(PLAIN_GET);
    assert_passed(CHUNKED "9\r\ndata: 1\n\n\r\n", CHUNKED "9\r\ndata: 1\n\n\r\n");
    assert_passed("5;" VALUE "\r\n<sk-l\r\n", "1\r\n<\r\n");
    assert_passed("b\r\nive-value>s\r\n", "e\r\n" MASK ">\r\n");
    assert_passed("0\r\nX: " VALUE "\r\n\r\n", "1\r\ns\r\n0\r\nX: " MASK "\r\n\r\n");
}
END_TEST

TEST(responses_without_a_body_keep_the_connection)
{
    static const char *const responses[] = {
        NO_CONTENT,
        "HTTP/1.1 304 Not Modified\r\nContent-Encoding: gzip\r\nContent-Length: 9\r\n\r\n",
        "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" OK "Content-Length: 0\r\n\r\n",
    };
    ask("HEAD / HTTP/1.1\r\n" HOST_LINE "\r\n");
    assert_passed(CHUNKED, CHUNKED);
    for (size_t i = 0; i < ARRAY_SIZE(responses); i++) {
        guest_says(PLAIN_GET);
        assert_gets(server, "GET / HTTP/1.1\r\n" HOST_LINE IDENTITY_LINE "\r\n");
        assert_passed(responses[i], responses[i]);
    }
    ck_assert_int_eq(talk->over, ENDING_NONE);
}
END_TEST

TEST(an_upload_follows_its_100_continue)
{
    ask(UPLOAD "Expect: 100-continue\r\n\r\n");
    assert_passed("HTTP/1.1 100 Continue\r\n\r\n", "HTTP/1.1 100 Continue\r\n\r\n");
    guest_says("data");
    assert_gets(server, "data");
    assert_passed(NO_CONTENT, NO_CONTENT);
    ck_assert_int_eq(talk->over, ENDING_NONE);
}
END_TEST

TEST(no_request_follows_a_body_that_the_server_may_not_have_read)
{
    static const char closing[] = "HTTP/1.1 204 No Content\r\n" CLOSE_LINE "\r\n";
    static const char *const requests[] = {
        UPLOAD "Expect: 100-continue\r\n\r\ndata" PLAIN_GET,
        "GET / HTTP/1.1\r\n" HOST_LINE "Content-Length: 4\r\n\r\ndata" PLAIN_GET,
    };
    for (size_t i = 0; i < ARRAY_SIZE(requests); i++) {
        ask(requests[i]);
        assert_passed(NO_CONTENT, closing);
        assert_gets(server, "");
        ck_assert_int_eq(talk->over, ENDING_CLEAN);
    }
    ask(UPLOAD "\r\nda");
    assert_passed(NO_CONTENT, closing);
    guest_says("ta" PLAIN_GET);
    assert_gets(server, "ta");
    ck_assert_int_eq(talk->over, ENDING_CLEAN);
}
END_TEST

TEST(a_response_that_ends_by_closing_ends_as_the_server_ended_it)
{
    for (enum ending ending = ENDING_CLEAN; ending <= ENDING_BROKEN; ending++) {
        ask(PLAIN_GET);
        assert_passed("HTTP/1.0 200 OK\r\n\r\n" VALUE " ends", OK CLOSE_LINE "\r\n" MASK " ");
        party_ends(&talk->server, ending);
        assert_gets(guest, ending == ENDING_BROKEN ? "" : "ends");
        ck_assert_int_eq(talk->over, ending == ENDING_CLEAN ? ENDING_CLEAN : ENDING_BARE);
    }
}
END_TEST

TEST(a_truncated_response_stays_truncated_and_keeps_its_tail)
{
    ask(PLAIN_GET);
    assert_passed(CHUNKED "8\r\n<sk-live\r\n", CHUNKED "1\r\n<\r\n");
    party_ends(&talk->server, ENDING_CLEAN);
    assert_gets(guest, "");
    assert_records("failed: " CUT_SHORT "\n");
    ck_assert_int_eq(talk->over, ENDING_BARE);
}
END_TEST

TEST(a_silent_close_is_a_502_unless_the_connection_was_reused)
{
    ask(PLAIN_GET);
    party_ends(&talk->server, ENDING_CLEAN);
    assert_bad_gateway(CUT_SHORT);

    ask(PLAIN_GET PLAIN_GET);
    assert_passed(NO_CONTENT, NO_CONTENT);
    party_ends(&talk->server, ENDING_CLEAN);
    assert_gets(guest, "");
    ck_assert_int_eq(talk->over, ENDING_BARE);
}
END_TEST

TEST(a_response_that_nobody_asked_for_ends_the_connection)
{
    ask(PLAIN_GET PLAIN_GET);
    assert_passed(NO_CONTENT OK "\r\n", NO_CONTENT);
    assert_gets(server, "");
    ck_assert_int_eq(talk->over, ENDING_CLEAN);
}
END_TEST

TEST(what_cannot_be_scrubbed_is_a_502)
{
    static const char malformed[] = "the server's response is not well-formed HTTP/1.1";
    static const char switched[] = "the server switched to a protocol that was not asked for";
    static const char *const cases[][3] = {
        {PLAIN_GET, OK "Content-Encoding: gzip\r\nContent-Encoding: identity\r\n\r\n",
         "the server compressed its response, which therefore cannot be scrubbed"},
        {PLAIN_GET, OK "Transfer-Encoding: gzip, chunked\r\n\r\n", malformed},
        {PLAIN_GET, VALUE "\r\n", malformed},
        {PLAIN_GET, SWITCHING "\r\n", switched},
        {UPGRADE_GET "\r\n", SWITCHING "Sec-WebSocket-Extensions: x\r\n\r\n", switched},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        ask(cases[i][0]);
        server_says(cases[i][1]);
        assert_bad_gateway(cases[i][2]);
    }
}
END_TEST

TEST(websocket_messages_are_scrubbed_across_fragments_and_never_held)
{
    begin_talk();
    guest_says(UPGRADE_GET "Sec-WebSocket-Extensions: permessage-deflate\r\n\r\n" PLACEHOLDER);
    assert_gets(server, "GET / HTTP/1.1\r\n" HOST_LINE IDENTITY_LINE UPGRADE_LINES "\r\n");
    assert_passed(SWITCHING "\r\n\x81\x03yes", SWITCHING "\r\n\x81\x03yes");
    assert_gets(server, PLACEHOLDER);
    assert_passed("\x01\x05<sk-l", "\x01\x01<");
    assert_passed("\x89\x0d" VALUE, "\x89\x0d" MASK);
    assert_passed("\x80\x0aive-value>", "\x80\x0e" MASK ">");
    assert_passed("\xc1\x01x", "");
    assert_records("failed: the server sent a WebSocket frame that cannot be scrubbed\n");
    ck_assert_int_eq(talk->over, ENDING_BARE);
}
END_TEST

TEST(a_large_websocket_frame_goes_on_in_fragments)
{
    static const uint8_t zeros[64 * KIB];
    ask(UPGRADE_GET "\r\n");
    struct buffer *got = &talk->guest.unsent;
    assert_passed(SWITCHING "\r\n", SWITCHING "\r\n");
    party_says(&talk->server, "\x82\x7f\0\0\0\0\0\x01\x01\0", 10);
    party_says(&talk->server, zeros, sizeof(zeros));
    ck_assert_uint_eq(got->size, 10 + sizeof(zeros));
    ck_assert_mem_eq(got->data, "\x02\x7f\0\0\0\0\0\x01\0\0", 10);
    got->size = 0;
    party_says(&talk->server, zeros, 256);
    ck_assert_uint_eq(got->size, 4 + 256);
    ck_assert_mem_eq(got->data, "\x80\x7e\x01\0", 4);
}
END_TEST

TEST(the_chunks_of_an_echo_do_not_tell_a_right_guess_from_a_wrong_one)
{
    ask(PLAIN_GET);
    assert_passed(CHUNKED "6\r\n<sk-li\r\n0\r\n\r\n", CHUNKED "1\r\n<\r\n5\r\nsk-li\r\n0\r\n\r\n");
    ask(PLAIN_GET);
    assert_passed(CHUNKED "6\r\n<sk-lx\r\n0\r\n\r\n", CHUNKED "1\r\n<\r\n5\r\nsk-lx\r\n0\r\n\r\n");
}
END_TEST
