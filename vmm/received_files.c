#include "vmm/received_files.h"

#include <errno.h>

struct error *received_files_add(struct received_files *files, const uint8_t *roles,
                                 struct message_fds *fds)
{
    for (size_t i = 0; i < fds->count; i++) {
        if (roles[i] >= ROLE_COUNT || files->roles[roles[i]].count == LAYER_CHAIN_MAX)
            return error_host(EPROTO, "take a descriptor of role %u", roles[i]);
        struct file_list *list = &files->roles[roles[i]];
        int *grown = reallocarray(list->fds, list->count + 1, sizeof *grown);
        if (!grown)
            return error_no_memory();
        list->fds = grown;
        list->fds[list->count++] = TAKE_FD(fds->fds[i]);
    }
    return NULL;
}

int received_file(const struct received_files *files, enum control_role role)
{
    return files->roles[role].count == 1 ? files->roles[role].fds[0] : -1;
}

void received_files_clear(struct received_files *files)
{
    for (struct file_list *list = files->roles; list < files->roles + ROLE_COUNT; list++) {
        while (list->count > 0)
            fd_close(&list->fds[--list->count]);
        free(TAKE(list->fds));
    }
}
