#include "api/emulated/plan.h"
#include "tests/unit/unit.h"

TEST(arguments_come_back_exactly_and_in_order)
{
    AUTO_BUFFER struct buffer plan = {0};
    assert_ok(plan_add(&plan, PLAN_ARGUMENT, "two words\nand a line"));
    assert_ok(plan_add(&plan, PLAN_VARIABLE, "A=b"));
    assert_ok(plan_add(&plan, PLAN_ARGUMENT, ""));

    AUTO_FREE const char **arguments = NULL;
    assert_ok(plan_collect(&plan, PLAN_ARGUMENT, &arguments));
    ck_assert_str_eq(arguments[0], "two words\nand a line");
    ck_assert_str_eq(arguments[1], "");
    ck_assert_ptr_null(arguments[2]);
    ck_assert_str_eq(plan_find(&plan, PLAN_VARIABLE), "A=b");
    ck_assert_ptr_null(plan_find(&plan, PLAN_SOCKET));
}
END_TEST
