/* An option of the command line, and how its value is read. */
#pragma once

#include "api/common/json.h"

enum flag_type {
    FLAG_SWITCH,
    FLAG_TEXT,
    FLAG_PATH, /* made absolute, since the daemon has another working directory */
    FLAG_NUMBER,
    FLAG_MIB,          /* a size such as "1.5g": a number of mebibytes */
    FLAG_SECONDS,      /* a time such as "10m": a number of seconds */
    FLAG_MILLISECONDS, /* typed in the same way: a number of milliseconds */
    FLAG_LIST,         /* repeated: an array */
    FLAG_LABELS,       /* repeated KEY=VALUE: an object */
    FLAG_ENV,          /* the same, and a bare KEY takes its value from the environment */
    FLAG_ENV_FILE,     /* repeated files of those, which join the flag "env" */
    FLAG_NUMBERS,      /* repeated KEY=NUMBER, or KEY=default for null: an object */
};

/* A table ends with an entry that has no name. */
struct flag {
    const char *name;
    char letter; /* or 0 */
    enum flag_type type;
    const char *value_name;
    const char *help;
    const char *field; /* of a request, for flags_to_fields */
};

#define ENV_FILE_FLAG                                                                              \
    {                                                                                              \
        "env-file", 0, FLAG_ENV_FILE, "FILE", "set the KEY=VALUE of each line; repeatable"         \
    }

/* Puts the value that `text` stands for into `flags`, under the flag's name. */
MUST_CHECK struct error *flag_store(json_t *flags, const struct flag *flag, const char *text);

/* After the last flag: a variable of --env goes before one of --env-file, in whichever order. */
MUST_CHECK struct error *flags_merge_env_files(json_t *flags);
