#include <errno.h>

#include "base/io.h"
#include "tests/unit/unit.h"

TEST(an_error_reads_as_a_sentence_from_the_outside_in)
{
    AUTO(error_free)
    struct error *error = error_wrap(error_host(ENOENT, "open kernel \"%s\"", "x"), "start VM");
    ck_assert_str_eq(error->message, "start VM: open kernel \"x\": no such file or directory");
    ck_assert_int_eq(error->kind, ERROR_HOST);
    ck_assert_int_eq(error->errnum, ENOENT);
}

TEST(wrapping_keeps_kind_and_code_and_passes_success_through)
{
    AUTO(error_free) struct error *error = error_wrap(error_input("too_big", "3 > 2"), "check");
    ck_assert_int_eq(error->kind, ERROR_INPUT);
    ck_assert_str_eq(error->code, "too_big");
    ck_assert_ptr_null(error_wrap(NULL, "check"));
}

TEST(a_short_file_is_an_error_and_not_a_short_read)
{
    AUTO_CLOSE int fd = unit_file("abc", 3);
    char data[4];
    assert_ok(read_all_at(fd, data, 2, 1));
    ck_assert_mem_eq(data, "bc", 2);
    assert_fails(read_all_at(fd, data, 4, 0), "unexpected end of file");
}
