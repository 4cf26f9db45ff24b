#include "api/cli/processes.h"

#include "base/text.h"

#define PROCESS_ID_LENGTH 16
#define PREFIX_LENGTH_MIN 8 /* longer than any pid */

struct error *processes_list(struct client *client, const char *vm, json_t **processes)
{
    AUTO_JSON json_t *answer = NULL;
    TRY(client_call(client, "GET", NULL, &answer, "/v1/vms/%s/processes", vm));
    *processes = json_incref(json_object_get(answer, "processes"));
    return NULL;
}

static bool is_meant(const json_t *process, const char *text)
{
    uint64_t pid;
    if (strlen(text) >= PREFIX_LENGTH_MIN)
        return text_after(json_text_at(process, "id") ?: "", text);
    return text_to_number(text, 10, &pid) && (int64_t)pid == json_integer_at(process, "pid", 0);
}

struct error *processes_find(struct client *client, const char *vm, const char *text, json_t **id)
{
    AUTO_JSON json_t *processes = NULL;
    if (strlen(text) == PROCESS_ID_LENGTH)
        return (*id = json_from_text(text)) ? NULL : error_no_memory();
    TRY(processes_list(client, vm, &processes));
    size_t index;
    json_t *process, *found = NULL;
    json_array_foreach(processes, index, process) {
        if (!is_meant(process, text))
            continue;
        if (found)
            return error_input("ambiguous_id", "\"%s\" fits several processes; see `cloche ps %s`",
                               text, vm);
        found = process;
    }
    if (!found)
        return error_input("process_not_found",
                           "no background process \"%s\"; `cloche ps %s` lists them", text, vm);
    *id = json_incref(json_object_get(found, "id"));
    return NULL;
}
