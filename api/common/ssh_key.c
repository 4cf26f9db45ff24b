#include "api/common/ssh_key.h"

#include <endian.h>
#include <stdio.h>

#include "api/common/base64.h"
#include "base/text.h"
#include "base/utf8.h"

#define BLANKS " \t"
#define LINE_ENDS "\r\n"
#define RSA_BITS_LEAST 2048

/* A key is a row of strings, of which the first is its type: RFC 4253, section 6.6. */
static const struct key_type {
    const char *name;
    size_t strings;
    size_t key_index; /* of the string that is the point or the modulus */
    size_t key_bytes; /* or 0 for RSA */
} key_types[] = {
    {"ssh-ed25519", 2, 1, 32},
    {"ssh-rsa", 3, 2},
    {"ecdsa-sha2-nistp256", 3, 2, 65},
    {"ecdsa-sha2-nistp384", 3, 2, 97},
    {"ecdsa-sha2-nistp521", 3, 2, 133},
    {"sk-ssh-ed25519@openssh.com", 3, 1, 32},
    {"sk-ecdsa-sha2-nistp256@openssh.com", 4, 2, 65},
};

#define STRINGS_MAX 4

static struct error *refuse(const char *why)
{
    return error_input("invalid_field", "%s", why);
}

static struct error *check_form(const char *line)
{
    const char *rest = line + strcspn(line, LINE_ENDS);
    if (strstr(line, "PRIVATE KEY-----") || text_after(line, "PuTTY-User-Key-File"))
        return refuse("this is a private key, which must stay with you: give the public one, from "
                      "the file that ends in .pub");
    if (text_after(line, "----"))
        return refuse("the key is not in OpenSSH's format: convert it with `ssh-keygen -i`");
    if (rest[strspn(rest, BLANKS LINE_ENDS)])
        return refuse("give one public key, on one line");
    return NULL;
}

static const struct key_type *type_at(const char *line)
{
    for (size_t i = 0; i < ARRAY_SIZE(key_types); i++) {
        const char *rest = text_after(line, key_types[i].name);
        if (rest && strspn(rest, BLANKS))
            return &key_types[i];
    }
    return NULL;
}

static bool take_string(struct span *rest, struct span *string)
{
    uint32_t length;
    if (rest->size < sizeof length)
        return false;
    memcpy(&length, rest->data, sizeof length);
    span_advance(rest, sizeof length);
    *string = (struct span){rest->data, be32toh(length)};
    if (string->size > rest->size)
        return false;
    span_advance(rest, string->size);
    return true;
}

static size_t bits_of(struct span number)
{
    while (number.size && !number.data[0])
        span_advance(&number, 1);
    return number.size ? number.size * 8 - (size_t)(__builtin_clz(number.data[0]) - 24) : 0;
}

static struct error *refuse_damaged(void)
{
    return refuse("the public key is damaged or cut short");
}

static struct error *check_blob(const struct key_type *type, struct span blob)
{
    struct span strings[STRINGS_MAX] = {0};
    for (size_t i = 0; i < type->strings; i++)
        if (!take_string(&blob, &strings[i]))
            return refuse_damaged();
    struct span number = strings[type->key_index];
    if (blob.size || !strings[0].data || strings[0].size != strlen(type->name) ||
        memcmp(strings[0].data, type->name, strings[0].size) != 0 ||
        (type->key_bytes && number.size != type->key_bytes))
        return refuse_damaged();
    if (!type->key_bytes && bits_of(number) < RSA_BITS_LEAST)
        return error_input("invalid_field", "an RSA key needs at least %d bits", RSA_BITS_LEAST);
    return NULL;
}

static void copy_comment(const char *text, struct ssh_key *key)
{
    text += strspn(text, BLANKS);
    struct span comment = {(const uint8_t *)text,
                           MIN(strcspn(text, LINE_ENDS), sizeof key->comment - 1)};
    size_t length = utf8_valid_size(comment);
    while (length && strchr(BLANKS, text[length - 1]))
        length--;
    snprintf(key->comment, sizeof key->comment, "%.*s", (int)length, text);
}

struct error *ssh_key_parse(const char *line, struct ssh_key *key)
{
    line = text_after(line, BYTE_ORDER_MARK) ?: line;
    line += strspn(line, BLANKS LINE_ENDS);
    TRY(check_form(line));
    const struct key_type *type = type_at(line);
    if (!type)
        return refuse(
            "a public key begins with its type, such as \"ssh-ed25519\", \"ssh-rsa\" or "
            "\"ecdsa-sha2-nistp256\"; options, certificates and DSA keys are not supported");

    const char *digits = line + strlen(type->name);
    digits += strspn(digits, BLANKS);
    size_t length = strcspn(digits, BLANKS LINE_ENDS), size = 0;
    uint8_t blob[sizeof key->text];
    if (strlen(type->name) + 1 + length >= sizeof key->text)
        return refuse("the public key is longer than one of 16,384 bits");
    if (!base64_decode((struct span){(const uint8_t *)digits, length}, blob, &size))
        return refuse_damaged();
    TRY(check_blob(type, (struct span){blob, size}));

    snprintf(key->text, sizeof key->text, "%s %.*s", type->name, (int)length, digits);
    snprintf(key->fingerprint, sizeof key->fingerprint, "SHA256:%s",
             base64_sha256_of((struct span){blob, size}).text);
    copy_comment(digits + length, key);
    return NULL;
}
