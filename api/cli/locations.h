/* Where a user's daemon is, unless a flag says otherwise. The caller frees; NULL without memory. */
#pragma once

/* `chosen`, $CLOCHE_SOCKET, $XDG_RUNTIME_DIR/cloche.sock, or cloche.sock in the state directory. */
char *location_of_socket(const char *chosen);

/* For a client: the same, or if that is a default and absent, the user's usual one or the system's.
 */
char *location_of_daemon(const char *chosen);

/* `chosen`, $CLOCHE_STATE_DIR, $XDG_STATE_HOME/cloche, or ~/.local/state/cloche. */
char *location_of_state(const char *chosen);

/* The value of a variable of the environment, or NULL if it is unset or empty. */
const char *variable_unless_empty(const char *name);
