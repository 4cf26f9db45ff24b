#include "api/cli/client_flags.h"

#include <string.h>

#include "api/cli/locations.h"
#include "api/cli/text_file.h"

#define TOKEN_FILE_BYTES_MAX KIB
#define SPACES " \t\r\n"

static struct error *read_token(const char *path, struct client_config *config)
{
    AUTO_FREE char *stored = NULL;
    if (path)
        TRY(error_wrap(text_file_read(path, TOKEN_FILE_BYTES_MAX, &stored), "--token-file %s",
                       path));
    const char *text = path ? stored : getenv("CLOCHE_TOKEN");
    if (!text)
        return NULL;
    text += strspn(text, SPACES);
    size_t length = strcspn(text, SPACES);
    /* A failed `token create` leaves an empty token. That must not give the operator's rights. */
    if (!length || text[length + strspn(text + length, SPACES)])
        return error_input("usage", "%s must hold a token and nothing else",
                           path ? path : "CLOCHE_TOKEN");
    config->token = strndup(text, length);
    return config->token ? NULL : error_no_memory();
}

struct error *client_config_from_flags(const json_t *flags, struct client_config *config)
{
    const char *url = json_text_at(flags, "url"), *socket = json_text_at(flags, "socket");
    const char *authorities =
        json_text_at(flags, "cacert") ?: variable_unless_empty("CLOCHE_CACERT");
    if (url && socket)
        return error_input("usage", "give --url or --socket, not both");
    TRY(read_token(json_text_at(flags, "token-file"), config));
    if (authorities && !(config->authorities = strdup(authorities)))
        return error_no_memory();
    if (url || (!socket && (url = variable_unless_empty("CLOCHE_URL"))))
        return client_config_set_url_or_local(config, url);
    config->socket_path = location_of_daemon(socket);
    return config->socket_path ? NULL : error_no_memory();
}
