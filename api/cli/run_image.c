#include "api/cli/run_image.h"

#include "api/common/names.h"
#include "base/text.h"

#define PLAIN_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/@%"

static bool may_name_image(const struct invocation *invocation)
{
    if (!invocation->operand_count || invocation->has_separator ||
        json_object_get(invocation->flags, "image") ||
        json_object_get(invocation->flags, "snapshot"))
        return false;
    AUTO(error_free) struct error *invalid = image_name_check(invocation->operands[0]);
    return !invalid;
}

static bool names_image(const struct invocation *invocation)
{
    AUTO(error_free)
    struct error *error = client_call(invocation->client, "GET", NULL, NULL, "/v1/images/%s",
                                      invocation->operands[0]);
    return !error;
}

bool run_image_comes_first(const struct invocation *invocation)
{
    bool has_dockers_flag = json_object_get(invocation->flags, "detach") ||
                            json_object_get(invocation->flags, "publish");
    return may_name_image(invocation) &&
           (strchr(invocation->operands[0], ':') || (has_dockers_flag && names_image(invocation)));
}

bool run_image_is_second_choice(const struct invocation *invocation)
{
    return json_true_at(invocation->flags, "rm") &&
           !json_object_get(invocation->flags, "publish") && may_name_image(invocation) &&
           names_image(invocation);
}

struct error *run_image_take(struct invocation *invocation)
{
    TRY(json_put(invocation->flags, "image", json_string(invocation->operands[0])));
    size_t taken = 1 + (invocation->operands[1] && text_equal(invocation->operands[1], "--"));
    invocation->operands += taken;
    invocation->operand_count -= taken;
    return NULL;
}

static void append_for_shell(struct buffer *line, const char *word)
{
    bool is_plain = *word && !word[strspn(word, PLAIN_CHARACTERS)];
    buffer_append_text(line, is_plain ? " " : " '");
    for (; *word; word++)
        buffer_append(line, *word == '\'' ? "'\\''" : word, *word == '\'' ? 4 : 1);
    buffer_append_text(line, is_plain ? "" : "'");
}

struct error *run_image_advise(const struct invocation *invocation, struct error *error)
{
    if (!may_name_image(invocation))
        return error;
    AUTO(error_free) struct error *cause = error;
    AUTO_BUFFER struct buffer line = {0};
    const char *image = invocation->operands[0];
    if (!names_image(invocation)) {
        buffer_append_text(&line, "cloche pull");
        append_for_shell(&line, image);
        buffer_append_text(&line, " && ");
    }
    /* The options are not repeated, since their values may be secrets. */
    bool has_options = json_object_size(invocation->flags) > json_true_at(invocation->flags, "rm");
    buffer_append_text(&line,
                       has_options ? "cloche run [YOUR OPTIONS] --image" : "cloche run --image");
    append_for_shell(&line, image);
    buffer_append_text(&line, invocation->operands[1] ? " --" : "");
    for (char **word = invocation->operands + 1; *word; word++)
        append_for_shell(&line, *word);
    return line.failed ? error_no_memory()
                       : error_input(cause->code, "%s\nIf that is an image, use: %.*s",
                                     cause->message, (int)line.size, (const char *)line.data);
}
