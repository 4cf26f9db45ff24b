#include "tests/unit/import/fixture.h"

TEST(a_whiteout_removes_a_file_or_a_tree_and_leaves_no_trace)
{
    assert_ok(import(LAYERS(TAR({"a"}, {"b"}, {"tree/deep/file"}, {"etc/x"}, {"etc/y"}),
                            TAR({".wh.a"}, {"./.wh.tree"}, {"etc/.wh.x"}, {".wh.never"},
                                {"missing/.wh.file"}, {".wh..wh.plnk/"}, {".wh..wh.plnk/1.2"}))));
    ck_assert_str_eq(names_in("/"), "b etc");
    ck_assert_str_eq(names_in("/etc"), "y");
}
END_TEST

TEST(an_opaque_directory_hides_only_lower_layers_wherever_its_marker_stands)
{
    struct span lower = TAR({"d/old"}, {"d/sub/old"}, {"other"});
    struct member marker = {"d/.wh..wh..opq"}, added = {"d/sub/new"};
    struct span uppers[] = {TAR({"d/"}, marker, added), TAR({"d/"}, added, marker)};
    for (size_t i = 0; i < ARRAY_SIZE(uppers); i++) {
        assert_ok(import(LAYERS(lower, uppers[i])));
        ck_assert_str_eq(names_in("/"), "d other");
        ck_assert_str_eq(names_in("/d"), "sub");
        ck_assert_str_eq(names_in("/d/sub"), "new");
    }
}
END_TEST

TEST(what_is_deleted_and_added_again_is_new)
{
    assert_ok(import(LAYERS(TAR({"f", "1"}, {"g", "1"}, {"d/old"}, {"e/old"}),
                            TAR({".wh.f"}, {".wh.d"}, {"g", "2"}, {".wh.g"}, {".wh.e"}, {"e/new"}),
                            TAR({"f", "3"}, {"d/new"}))));
    ck_assert_str_eq(text_of("/f"), "3");
    ck_assert_str_eq(text_of("/g"), "2");
    ck_assert_str_eq(names_in("/d"), "new");
    ck_assert_str_eq(names_in("/e"), "new");
}
END_TEST

TEST(an_entry_replaces_one_of_another_type_and_a_directory_keeps_its_entries)
{
    assert_ok(import(
        LAYERS(TAR({"a/inner"}, {"b", "file"}, {"c", .symlink = "kept"}, {"kept/inner"}),
               TAR({"a", "file"}, {"b/"}, {"c/"}, {"c/new"}, {"kept/", .mode = 0700, .uid = 5}))));
    ck_assert_str_eq(text_of("/a"), "file");
    ck_assert_str_eq(names_in("/b"), "");
    ck_assert_str_eq(names_in("/c"), "new");
    ck_assert_str_eq(names_in("/kept"), "inner");
    ck_assert_uint_eq(inode_of("/kept").i_mode, S_IFDIR | 0700);
    ck_assert_uint_eq(inode_of("/kept").i_uid, 5);
}
END_TEST

TEST(hard_links_share_an_inode_across_layers_and_outlive_their_first_name)
{
    assert_ok(import(LAYERS(
        TAR({"a", "old"}, {"b", .hardlink = "a"}, {"c", "other"}, {"gone", .hardlink = "./a"}),
        TAR({"c", .hardlink = "/b"}, {"d/e", .hardlink = "a"}, {"b", .hardlink = "b"}),
        TAR({"a", "new"}, {".wh.gone"}))));
    ck_assert_uint_eq(number_of("/c"), number_of("/b"));
    ck_assert_uint_eq(number_of("/d/e"), number_of("/b"));
    ck_assert_uint_eq(inode_of("/b").i_links_count, 3);
    ck_assert_str_eq(text_of("/c"), "old");
    ck_assert_uint_eq(inode_of("/a").i_links_count, 1);
    ck_assert_str_eq(text_of("/a"), "new");
}
END_TEST

TEST(paths_and_links_resolve_inside_the_image)
{
    assert_ok(import(
        LAYERS(TAR({"usr/lib/"}, {"lib", .symlink = "usr/lib"}, {"usr/top", .symlink = "/"},
                   {"usr/up", .symlink = "../../../.."}, {"dangling", .symlink = "/opt/made"}),
               TAR({"lib/one"}, {"usr/top/two"}, {"usr/up/three"}, {"../../four"}, {"/five"},
                   {"dangling/six"}))));
    ck_assert_str_eq(names_in("/"), "dangling five four lib opt three two usr");
    ck_assert_str_eq(names_in("/usr/lib"), "one");
    ck_assert_str_eq(names_in("/opt/made"), "six");
}
END_TEST

TEST(a_whiteout_does_not_reach_through_a_link)
{
    assert_ok(import(LAYERS(TAR({"a/file"}, {"b/file"}),
                            TAR({"a", .symlink = "b"}, {"a/.wh.file"}, {"a/.wh..wh..opq"}))));
    ck_assert_str_eq(names_in("/b"), "file");
}
END_TEST

TEST(entries_that_lead_nowhere_are_refused_by_name)
{
    ck_assert_int_eq(access("/etc/passwd", R_OK), 0);
    assert_refused(TAR({"x", .hardlink = "/etc/passwd"}), "invalid_image",
                   "\"x\": it is a hard link to \"/etc/passwd\", which is not in the image");
    assert_refused(TAR({"d/"}, {"x", .hardlink = "d"}), "invalid_image", "which is a directory");
    assert_refused(TAR({"loop", .symlink = "loop"}, {"loop/x"}), "invalid_image",
                   "too many levels");
    assert_refused(TAR({"f"}, {"f/x"}), "invalid_image", "\"f\" is not a directory");
    assert_refused(TAR({"d/..", "text"}), "invalid_image", "only a directory");
}
END_TEST

TEST(empty_layers_and_layers_without_an_end_marker_are_fine)
{
    struct span unended = TAR({"file", "text"});
    unended.size -= 1024;
    assert_ok(import(LAYERS(tar_of(&(struct member){0}), span_of(""), unended)));
    ck_assert_str_eq(text_of("/file"), "text");
}
END_TEST
