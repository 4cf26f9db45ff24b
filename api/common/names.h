/* The ids that the daemon gives out, and the names that users choose. */
#pragma once

#include "base/error.h"

#define ID_PREFIX_VM "vm-"
#define ID_PREFIX_SNAPSHOT "snap-"
#define ID_PREFIX_TOKEN "tok-"
#define ID_PREFIX_VOLUME "vol-"
#define ID_PREFIX_APPROVAL "ask-"
#define ID_PREFIX_SHARE "shr-"
#define ID_PREFIX_SSH_KEY "key-"
#define ID_PREFIX_HOST "host-"
#define ID_PREFIX_MOVE "move-"

#define ID_DIGITS "0123456789abcdefghjkmnpqrstvwxyz"
#define ID_LENGTH 16 /* without the prefix */

/* A prefix, then the time and a random part in base 32, so that ids sort by creation time. */
struct id {
    char text[24];
};

MUST_CHECK struct error *id_new(const char *prefix, struct id *id);

/* Gives a VM's id the last two characters of its host's, which tell a front where to look first. */
void id_mark_with_host(struct id *id, const struct id *host);

/* NULL gives the empty id. */
struct id id_from_text(const char *text);

/* A token's text is the prefix and then random digits in hexadecimal. */
#define TOKEN_PREFIX "cloche_"
#define TOKEN_DIGITS 64

/* May stand in the place of the prefix, since E2B's SDKs take no other. */
#define TOKEN_PREFIX_E2B "e2b_"

/* What follows either prefix, or NULL if the text has neither. */
const char *token_digits_of(const char *text);

/* In the value of a header that a gateway sets, this, a secret's name and a "}" stand for its
 * value. */
#define HEADER_SECRET_PREFIX "${secret:"

/* In a daemon's refusal of a VM or a snapshot that it no longer has, this comes before the time of
 * its expiry. A front looks for it among its hosts' refusals. */
#define EXPIRED_AT ": it expired at "

/* Letters, digits, '_', '.' and '-', with a letter or digit first, and not the shape of an id. */
bool name_is_valid(const char *name);

MUST_CHECK struct error *image_name_check(const char *name);
