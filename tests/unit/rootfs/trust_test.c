#include "rootfs/agent/trust.h"

#include <fcntl.h>

#include "rootfs/protocol/protocol.h"
#include "tests/unit/scratch.h"

#define BUNDLE "." AGENT_BUNDLE_PATH
#define ALONE "." AGENT_AUTHORITY_PATH

static const char *content_of(const char *path)
{
    static char text[100];
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    memset(text, 0, sizeof text);
    ck_assert_int_ge(read(fd, text, sizeof text - 1), 0);
    return text;
}

static void trust(const char *certificate)
{
    assert_ok(trust_authority(scratch_path, certificate));
}

TEST(an_image_without_authorities_gets_a_bundle)
{
    enter_scratch();
    trust("ours\n");
    ck_assert_str_eq(content_of(BUNDLE), "ours\n");
    ck_assert_str_eq(content_of(ALONE), "ours\n");
    ck_assert(!exists("etc/pki"));
}

TEST(the_authority_follows_those_of_the_image_once_and_on_a_line_of_its_own)
{
    enter_scratch();
    put_file(BUNDLE, "theirs");
    trust("ours\n");
    trust("ours\n");
    ck_assert_str_eq(content_of(BUNDLE), "theirs\nours\n");
}

TEST(a_second_authority_joins_the_bundle_and_is_alone_in_its_file)
{
    enter_scratch();
    trust("first\n");
    trust("second\n");
    ck_assert_str_eq(content_of(BUNDLE), "first\nsecond\n");
    ck_assert_str_eq(content_of(ALONE), "second\n");
}

TEST(a_bundle_of_another_name_is_also_found_by_the_usual_one)
{
    enter_scratch();
    put_file("etc/pki/tls/certs/ca-bundle.crt", "theirs\n");
    trust("ours\n");
    ck_assert_str_eq(content_of("etc/pki/tls/certs/ca-bundle.crt"), "theirs\nours\n");
    ck_assert_str_eq(content_of(BUNDLE), "theirs\nours\n");
}

TEST(a_bundle_with_two_names_gets_the_authority_once)
{
    enter_scratch();
    put_file(BUNDLE, "theirs\n");
    ck_assert_int_eq(symlink("certs/ca-certificates.crt", "etc/ssl/cert.pem"), 0);
    trust("ours\n");
    ck_assert_str_eq(content_of(BUNDLE), "theirs\nours\n");
}

TEST(a_bundle_that_is_no_file_is_an_error_that_names_it)
{
    enter_scratch();
    put_file(BUNDLE "/inside", "");
    assert_fails(trust_authority(scratch_path, "ours\n"), AGENT_BUNDLE_PATH);
}
