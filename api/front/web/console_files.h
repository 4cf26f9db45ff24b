/* Compiled from api/front/console/ and xterm.js by the build. */
#pragma once

#include "base/buffer.h"

struct console_file {
    const char *name, *type, *entity_tag;
    struct span content;
};

/* Ends with an entry that has no name. */
extern const struct console_file console_files[];
