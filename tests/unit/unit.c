#include "tests/unit/unit.h"

#include <sys/mman.h>

#include "base/io.h"

enum {
    TIMEOUT_S = 60
};

static Suite *suite;

void unit_register(const char *file, const TTest *test)
{
    static const char *current_file;
    static TCase *current;

    if (!suite)
        suite = suite_create("cloche");
    if (file != current_file) {
        current_file = file;
        current = tcase_create(strrchr(file, '/') + 1);
        tcase_set_timeout(current, TIMEOUT_S);
        suite_add_tcase(suite, current);
    }
    tcase_add_test(current, test);
}

int unit_file(const void *data, size_t size)
{
    int fd = memfd_create("unit", MFD_CLOEXEC);
    ck_assert_int_ge(fd, 0);
    assert_ok(write_all_at(fd, data, size, 0));
    return fd;
}

void unit_pattern(void *data, size_t size, uint64_t seed)
{
    uint64_t state = seed;
    for (size_t i = 0; i < size; i++) {
        state = state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
        ((uint8_t *)data)[i] = (uint8_t)(state >> 56);
    }
}

int main(void)
{
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
