#include "api/daemon/service/damage.h"

#include <stdio.h>

#include "api/daemon/access/ceilings.h"
#include "api/daemon/store/damage.h"
#include "base/log.h"
#include "base/text.h"

/* Of each kind. The lists of images and snapshots show them all. */
#define NAMES_MAX 8

/* By the same rules as the lists of each kind. */
static bool is_visible(const struct principal *principal, const struct dependent *dependent)
{
    switch (dependent->kind) {
    case DEPENDENT_IMAGE: {
        struct image image = {dependent->name, dependent->owner, .built_in = dependent->built_in};
        return principal->scopes & (SCOPE_VMS | SCOPE_IMAGES) &&
               ceilings_allow_image(principal, &image);
    }
    case DEPENDENT_SNAPSHOT:
        return principal->scopes & SCOPE_SNAPSHOTS &&
               (principal_sees_all(principal) ||
                json_has_text(principal->snapshots, dependent->id.text) ||
                text_equal(dependent->owner.text, principal_owner(principal)));
    default:
        return !dependent->undecided && principal->scopes & SCOPES_USING_VMS &&
               principal_sees_vm(principal, &(struct vm_ref){dependent->id, dependent->owner});
    }
}

/* A name means something only to its owner. */
static const char *title_of(const struct principal *principal, const struct dependent *dependent)
{
    bool is_own = text_equal(dependent->owner.text, principal_owner(principal));
    return dependent->kind == DEPENDENT_IMAGE || (is_own && dependent->name.text[0])
               ? dependent->name.text
               : dependent->id.text;
}

static void add_kind(struct buffer *text, const struct principal *principal,
                     const struct damage *damage, enum dependent_kind kind, const char *heading)
{
    size_t count = 0;
    for (size_t i = 0; i < damage->count; i++) {
        const struct dependent *dependent = &damage->dependents[i];
        if (dependent->kind != kind || !is_visible(principal, dependent) || ++count > NAMES_MAX)
            continue;
        buffer_append_text(text, count == 1 ? heading : ", ");
        buffer_append_text(text, "\"");
        buffer_append_text(text, title_of(principal, dependent));
        buffer_append_text(text, "\"");
    }
    if (count <= NAMES_MAX)
        return;
    char more[48];
    snprintf(more, sizeof more, " and %zu more", count - NAMES_MAX);
    buffer_append_text(text, more);
}

struct error *service_explain_damage(const struct caller *caller, struct error *error)
{
    AUTO(damage_free) struct damage *damage = NULL;
    AUTO_BUFFER struct buffer text = {0};
    if (damage_is_cause(error))
        log_error(damage_find_named(caller_store(caller), error->message, &damage));
    if (!damage)
        return error;
    add_kind(&text, caller->principal, damage, DEPENDENT_IMAGE, "; images in it: ");
    add_kind(&text, caller->principal, damage, DEPENDENT_SNAPSHOT, "; snapshots that need it: ");
    add_kind(&text, caller->principal, damage, DEPENDENT_VM, "; VMs that need it: ");
    if (text.failed || !text.size)
        return error;
    AUTO(error_free) struct error *plain = error;
    return error_input(plain->code, "%s%.*s", plain->message, (int)text.size,
                       (const char *)text.data);
}
