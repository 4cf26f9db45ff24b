#include "api/mcp/run_tool.h"

#include "api/mcp/network.h"
#include "base/text.h"

#define DEFAULT_TIMEOUT_S 120

/* Appends the title and the text, ending with a newline. An empty text adds nothing. */
static void append_section(struct answer *answer, const char *title, const json_t *text)
{
    if (!json_string_length(text))
        return;
    buffer_append_text(&answer->text, title);
    buffer_append(&answer->text, json_string_value(text), json_string_length(text));
    if (json_string_value(text)[json_string_length(text) - 1] != '\n')
        buffer_append_text(&answer->text, "\n");
}

/* Turns a stream from base64 into text. One that has lost its middle says so there. */
static struct error *decode_stream(json_t *result, const char *name, size_t cut_size)
{
    AUTO_BUFFER struct buffer storage = {0}, text = {0};
    struct span bytes;
    TRY(json_to_bytes(json_object_get(result, name), ENCODING_BASE64, &storage, &bytes));
    if (bytes.size && bytes.size == cut_size && json_true_at(result, "truncated")) {
        buffer_append(&text, bytes.data, cut_size / 2);
        buffer_append_text(&text, "\n[...]\n");
        span_advance(&bytes, cut_size / 2);
    }
    buffer_append(&text, bytes.data, bytes.size);
    return json_put(result, name,
                    text.failed ? NULL : json_from_bytes(buffer_span(&text), ENCODING_UTF8));
}

struct error *run_tool(struct sandbox *sandbox, json_t *arguments, struct answer *answer)
{
    int64_t timeout_s = json_integer_at(arguments, "timeout_s", DEFAULT_TIMEOUT_S),
            limit = json_integer_at(arguments, "max_output_bytes", ANSWER_BYTES_DEFAULT);
    const char *keep = json_text_at(arguments, "keep") ?: "ends";
    const json_t *input = json_object_get(arguments, "stdin");
    struct span typed = {(const uint8_t *)json_string_value(input), json_string_length(input)};
    bool is_new_shell = false;
    AUTO_JSON json_t *body = json_pack(
        "{s:O, s:O*, s:o, s:s, s:I, s:I, s:s}", "cmd", json_object_get(arguments, "command"), "cwd",
        json_object_get(arguments, "cwd"), "stdin", json_from_bytes(typed, ENCODING_BASE64),
        "encoding", "base64", "timeout_ms", (json_int_t)timeout_s * 1000, "max_output_bytes",
        (json_int_t)limit, "keep", keep);
    TRY(sandbox_exec(sandbox, json_text_at(arguments, "shell"), body, &answer->structured,
                     &is_new_shell));
    json_t *result = answer->structured;
    size_t cut_size = text_equal(keep, "ends") ? (size_t)limit : 0;
    TRY(decode_stream(result, "stdout", cut_size));
    TRY(decode_stream(result, "stderr", cut_size));
    buffer_append_text(&answer->text, is_new_shell ? "[in a new shell]\n" : "");
    append_section(answer, "", json_object_get(result, "stdout"));
    append_section(answer, "[stderr]\n", json_object_get(result, "stderr"));
    if (json_true_at(result, "truncated"))
        answer_append_owned(
            answer, text_format("[the output was cut to its %s at max_output_bytes]\n", keep));
    if (json_true_at(result, "out_of_memory"))
        buffer_append_text(&answer->text, "[killed, since the sandbox ran out of memory]\n");
    if (json_integer_at(result, "exit_code", 0))
        network_report_denials(sandbox, &answer->text);
    answer_append_owned(answer, json_true_at(result, "timed_out")
                                    ? text_format("[killed after %lld s]", (long long)timeout_s)
                                    : text_format("[exit code %lld]", (long long)json_integer_at(
                                                                          result, "exit_code", 0)));
    return NULL;
}
