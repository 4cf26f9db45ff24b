#include "api/cli/locations.h"

#include "base/text.h"

/* As in packaging/cloche.service.in. */
#define SYSTEM_SOCKET "/run/cloche/cloche.sock"

const char *variable_unless_empty(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

char *location_of_socket(const char *chosen)
{
    chosen = chosen ? chosen : variable_unless_empty("CLOCHE_SOCKET");
    if (chosen)
        return strdup(chosen);
    const char *runtime = variable_unless_empty("XDG_RUNTIME_DIR");
    AUTO_FREE char *directory = runtime ? strdup(runtime) : location_of_state(NULL);
    return directory ? text_format("%s/cloche.sock", directory) : NULL;
}

char *location_of_daemon(const char *chosen)
{
    AUTO_FREE char *own = location_of_socket(chosen);
    bool named = chosen || variable_unless_empty("CLOCHE_SOCKET") ||
                 variable_unless_empty("CLOCHE_STATE_DIR");
    if (!own || named || access(own, F_OK) == 0)
        return TAKE(own);
    /* An MCP client starts its servers without XDG_RUNTIME_DIR. */
    AUTO_FREE char *usual = text_format("/run/user/%u/cloche.sock", getuid());
    if (usual && access(usual, W_OK) == 0)
        return TAKE(usual);
    if (access(SYSTEM_SOCKET, W_OK) == 0)
        return strdup(SYSTEM_SOCKET);
    return TAKE(own);
}

char *location_of_state(const char *chosen)
{
    chosen = chosen ? chosen : variable_unless_empty("CLOCHE_STATE_DIR");
    if (chosen)
        return strdup(chosen);
    const char *state_home = variable_unless_empty("XDG_STATE_HOME");
    const char *home = variable_unless_empty("HOME");
    if (state_home)
        return text_format("%s/cloche", state_home);
    return home ? text_format("%s/.local/state/cloche", home) : strdup("/var/lib/cloche");
}
