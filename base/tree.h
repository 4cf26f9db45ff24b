/* Whole paths and whole directory trees. Like system calls, these return -1 and set errno. */
#pragma once

#include <sys/types.h>

/* Makes the directory `path` and those that lead to it, unless they exist. */
int make_directories(const char *path, mode_t mode);

/* Makes the directories that lead to `path`. */
int make_parents(const char *path, mode_t mode);

/* Removes a file, or a directory and all below it. Follows no link and enters no other mount. */
int remove_tree(const char *path);
