#include "api/mcp/tools.h"

#include "api/common/fields.h"
#include "api/common/limits.h"
#include "api/mcp/file_tools.h"
#include "api/mcp/run_tool.h"
#include "base/text.h"

#define PARAMETERS_MAX 7

static const char *const encodings[] = {"utf8", "base64", NULL};
static const char *const keeps[] = {"head", "tail", "ends", NULL};

#define PATH_FIELD                                                                                 \
    {                                                                                              \
        "path", FIELD_TEXT, 1, LIMIT_PATH_BYTES, .required = true                                  \
    }
#define PATH_HELP "Absolute, from the working directory, or from ~."
#define ENCODING_FIELD                                                                             \
    {                                                                                              \
        "encoding", FIELD_CHOICE, .choices = encodings                                             \
    }

static void report_checkpoint(struct answer *answer, const char *action, const char *name)
{
    answer_append_owned(answer, text_format("%s the checkpoint \"%s\".", action, name));
    answer->structured = json_pack("{s:s}", "name", name);
}

static struct error *checkpoint(struct sandbox *sandbox, json_t *arguments, struct answer *answer)
{
    AUTO_FREE char *name = NULL;
    TRY(sandbox_checkpoint(sandbox, json_text_at(arguments, "name"), &name));
    report_checkpoint(answer, "Saved", name);
    return NULL;
}

static struct error *rewind_sandbox(struct sandbox *sandbox, json_t *arguments,
                                    struct answer *answer)
{
    AUTO_FREE char *name = NULL;
    TRY(sandbox_rewind(sandbox, json_text_at(arguments, "name"), &name));
    report_checkpoint(answer, "Rewound to", name);
    return NULL;
}

static const struct tool {
    const char *name, *description;
    struct error *(*call)(struct sandbox *sandbox, json_t *arguments, struct answer *answer);
    struct field fields[PARAMETERS_MAX + 1];
    const char *field_help[PARAMETERS_MAX];
    bool read_only;
} tools[] = {
    {"run",
     "Run a shell command in the sandbox, a Linux VM of your own. Files and background processes "
     "stay from call to call; the working directory and variables stay only in a named shell.",
     run_tool,
     {{"command", FIELD_TEXT, 1, LIMIT_ARGV_BYTES, .required = true},
      {"shell", FIELD_TEXT, 1, LIMIT_NAME_BYTES},
      {"cwd", FIELD_TEXT, 1, LIMIT_PATH_BYTES},
      {"stdin", FIELD_DATA},
      {"timeout_s", FIELD_INTEGER, 1, 86400},
      {"max_output_bytes", FIELD_INTEGER, 0, ANSWER_BYTES_MAX},
      {"keep", FIELD_CHOICE, .choices = keeps}},
     {"A script for /bin/sh.",
      "Any name. Calls with one name share a shell, which is bash if there is one.",
      "The working directory, without a named shell.", "Its standard input.",
      "It is killed after this long; 120 by default.", "Of each stream; 65536 by default.",
      "What stays of longer output; ends by default."}},
    {"read",
     "Read a file in the sandbox, or a part of it.",
     read_tool,
     {PATH_FIELD,
      {"offset", FIELD_INTEGER, 0, INT64_C(1) << 52},
      {"length", FIELD_INTEGER, 1, ANSWER_BYTES_MAX},
      ENCODING_FIELD},
     {PATH_HELP, "In bytes.", "In bytes; 65536 by default.", "base64 for what is not text."},
     .read_only = true},
    {"write",
     "Write a file in the sandbox, in place of any that is there. Its directories are made.",
     write_tool,
     {PATH_FIELD,
      {"content", FIELD_DATA, .required = true},
      {"mode", FIELD_TEXT, 1, 16},
      ENCODING_FIELD},
     {PATH_HELP, "All of the file.", "In octal, such as \"0755\".",
      "Of the content; utf8 by default."}},
    {"edit",
     "Replace a piece of text in a file in the sandbox. Nothing else in the file changes.",
     edit_tool,
     {PATH_FIELD,
      {"old_text", FIELD_DATA, .required = true},
      {"new_text", FIELD_DATA, .required = true},
      {"replace_all", FIELD_BOOLEAN}},
     {PATH_HELP, "Exactly as in the file, with enough around it to be found only once.",
      "What takes its place.", "Replace it wherever it is found."}},
    {"list",
     "List a directory in the sandbox: the type, mode, size and name of up to 1000 entries.",
     list_tool,
     {{"path", FIELD_TEXT, 1, LIMIT_PATH_BYTES}, {"after", FIELD_TEXT, 1, LIMIT_PATH_BYTES}},
     {"By default the working directory.", "Go on after this name."},
     .read_only = true},
    {"checkpoint",
     "Save the whole sandbox as it is now, with its files and running processes. It is quick: "
     "do it before a risky step.",
     checkpoint,
     {{"name", FIELD_TEXT, 1, LIMIT_NAME_BYTES}},
     {"To rewind to it by. It replaces an earlier one of that name."}},
    {"rewind",
     "Take the sandbox back to a checkpoint. All that has changed in it since is lost. What was "
     "sent over the network stays sent.",
     rewind_sandbox,
     {{"name", FIELD_TEXT, 1, LIMIT_NAME_BYTES}},
     {"By default the latest. A new sandbox has one called \"start\"."}},
};

static json_t *describe_field(const struct field *field, const char *help)
{
    bool is_number = field->type == FIELD_INTEGER;
    const char *type = is_number ? "integer" : field->type == FIELD_BOOLEAN ? "boolean" : "string";
    json_t *schema = json_pack("{s:s, s:s}", "type", type, "description", help);
    if (is_number)
        json_object_update_new(schema, json_pack("{s:I, s:I}", "minimum", (json_int_t)field->min,
                                                 "maximum", (json_int_t)field->max));
    if (field->choices)
        json_object_set_new(schema, "enum", json_array());
    for (const char *const *choice = field->choices; choice && *choice; choice++)
        json_array_append_new(json_object_get(schema, "enum"), json_string(*choice));
    return schema;
}

json_t *tools_list(const struct sandbox *sandbox)
{
    json_t *all = json_array();
    for (const struct tool *tool = tools; tool < tools + ARRAY_SIZE(tools); tool++) {
        json_t *properties = json_object(), *required = json_array();
        for (size_t i = 0; tool->fields[i].name; i++) {
            const struct field *field = &tool->fields[i];
            json_object_set_new(properties, field->name,
                                describe_field(field, tool->field_help[i]));
            if (field->required)
                json_array_append_new(required, json_string(field->name));
        }
        /* Many clients show the model no `instructions`, but all show it this. */
        json_t *description = tool->call == run_tool
                                  ? json_sprintf("%s %s", tool->description, sandbox->network_text)
                                  : json_string(tool->description);
        json_array_append_new(all, json_pack("{s:s, s:o, s:{s:s, s:o, s:o, s:b}, s:{s:b}}", "name",
                                             tool->name, "description", description, "inputSchema",
                                             "type", "object", "properties", properties, "required",
                                             required, "additionalProperties", false, "annotations",
                                             "readOnlyHint", tool->read_only));
    }
    return json_pack("{s:o}", "tools", all);
}

static struct error *check_and_call(const struct tool *tool, struct sandbox *sandbox,
                                    json_t *arguments, struct answer *answer)
{
    TRY(fields_check(tool->fields, arguments));
    TRY(sandbox_open(sandbox));
    TRY(tool->call(sandbox, arguments, answer));
    return answer->text.failed ? error_no_memory() : NULL;
}

struct error *tools_call(struct sandbox *sandbox, const char *name, json_t *arguments,
                         json_t **result)
{
    const struct tool *tool = tools;
    while (tool < tools + ARRAY_SIZE(tools) && !text_equal(tool->name, name))
        tool++;
    if (tool == tools + ARRAY_SIZE(tools))
        return error_input("unknown_tool", "no tool \"%.100s\"", name);
    __attribute__((cleanup(answer_release))) struct answer answer = {0};
    AUTO(error_free) struct error *error = check_and_call(tool, sandbox, arguments, &answer);
    if (error && text_equal(error->code, "interrupted"))
        return TAKE(error);
    *result =
        json_pack("{s:[{s:s, s:o}], s:O*, s:b}", "content", "type", "text", "text",
                  error ? json_from_text(error->message)
                        : json_from_bytes(buffer_span(&answer.text), ENCODING_UTF8),
                  "structuredContent", error ? NULL : answer.structured, "isError", error != NULL);
    return *result ? NULL : error_no_memory();
}
