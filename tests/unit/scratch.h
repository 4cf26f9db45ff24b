/* For tests that need paths. */
#pragma once

#include <stdio.h>

#include "base/tree.h"
#include "tests/unit/unit.h"

static char scratch_path[] = "/tmp/cloche-unit-XXXXXX";

static inline void remove_scratch(void)
{
    remove_tree(scratch_path);
}

/* Makes a new directory the working directory, until the test's process ends. */
static inline void enter_scratch(void)
{
    ck_assert_ptr_nonnull(mkdtemp(scratch_path));
    ck_assert_int_eq(chdir(scratch_path), 0);
    atexit(remove_scratch);
}

/* Makes its directories too. */
static inline void put_file(const char *path, const char *content)
{
    ck_assert_int_eq(make_parents(path, 0755), 0);
    FILE *file = fopen(path, "we");
    ck_assert_ptr_nonnull(file);
    fputs(content, file);
    ck_assert_int_eq(fclose(file), 0);
}

static inline bool exists(const char *path)
{
    return access(path, F_OK) == 0;
}
