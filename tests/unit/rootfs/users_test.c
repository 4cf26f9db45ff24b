#include "rootfs/agent/users.h"
#include "tests/unit/scratch.h"

static struct user find(const char *text)
{
    struct user user;
    put_file("passwd",
             "root:x:0:0::/root:/bin/sh\nbroken line\napp:x:1000:100::/home/app:/bin/sh\n");
    put_file("group", "users:x:100:app\nwheel:x:10:other,app\nother:x:11:other\n");
    assert_ok(user_find(".", text, &user));
    return user;
}

TEST(a_name_or_its_number_brings_home_and_groups)
{
    enter_scratch();
    for (const char *const *text = (const char *[]){"app", "1000", NULL}; *text; text++) {
        struct user user = find(*text);
        ck_assert(user.uid == 1000 && user.gid == 100);
        ck_assert_str_eq(user.home, "/home/app");
        ck_assert_uint_eq(user.group_count, 2);
        ck_assert(user.groups[0] == 100 && user.groups[1] == 10);
    }
}

TEST(a_named_group_is_the_only_one)
{
    enter_scratch();
    struct user user = find("app:other");
    ck_assert(user.uid == 1000 && user.gid == 11 && user.group_count == 1 && user.groups[0] == 11);
}

TEST(numbers_and_root_need_no_entry_but_other_names_do)
{
    enter_scratch();
    struct user user;
    assert_ok(user_find(".", "root:root", &user));
    ck_assert(user.uid == 0 && user.gid == 0);
    user = find("4321:77");
    ck_assert(user.uid == 4321 && user.gid == 77);
    ck_assert_str_eq(user.home, "/");
    assert_fails(user_find(".", "stranger", &user), "no user \"stranger\"");
    assert_fails(user_find(".", "app:strangers", &user), "no group \"strangers\"");
    assert_fails(user_find(".", "4294967296", &user), "no user");
    assert_fails(user_find(".", "-1", &user), "no user");
}
