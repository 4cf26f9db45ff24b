#include "api/daemon/service/images.h"

#include "api/daemon/access/ceilings.h"
#include "api/daemon/service/sharing.h"
#include "api/daemon/service/unpacking.h"
#include "api/daemon/store/answers.h"
#include "api/daemon/store/boot_snapshots.h"
#include "api/daemon/store/built_in_images.h"
#include "api/daemon/store/images.h"
#include "api/daemon/store/transaction.h"
#include "api/daemon/store/usage.h"
#include "base/text.h"
#include "rootfs/import/import.h"

static bool is_found(const struct image *image)
{
    return image->digest.text[0];
}

static struct error *not_found(const char *name)
{
    if (text_equal(name, IMAGE_DOCKER))
        return error_input(
            "image_not_found",
            "the image \"docker\" is not made yet: the operator runs `cloche image make docker`");
    if (built_in_images_has_recipe(name))
        return error_input("image_not_found",
                           "this copy of Cloche lacks the image \"%s\": `cloche image` pulls and "
                           "imports others; in a checkout, run scripts/build --image %s",
                           name, name);
    return error_input(
        "image_not_found",
        "no image \"%.300s\"; `cloche pull` and `cloche import` put one into a running daemon",
        name);
}

static void hide_unless_allowed(const struct caller *caller, struct image *image)
{
    if (is_found(image) && !ceilings_allow_image(caller->principal, image))
        image_release(image);
}

static struct error *look_up_stored(const struct caller *caller, const char *name,
                                    struct image *image)
{
    TRY(images_find(caller_store(caller), principal_owner(caller->principal), name, image));
    if (!is_found(image) && !principal_is_operator(caller->principal))
        TRY(images_find(caller_store(caller), "", name, image));
    hide_unless_allowed(caller, image);
    return NULL;
}

static struct error *find_and_pin(const struct caller *caller, const char *name,
                                  struct image *image, struct image_pin *pin)
{
    TRANSACTION(transaction, caller_store(caller));
    TRY(look_up_stored(caller, name, image));
    if (!is_found(image))
        return not_found(name);
    images_pin(caller_store(caller), image->digest.text, pin);
    return NULL;
}

struct error *service_pin_image(const struct caller *caller, const char *name, uint64_t deadline_us,
                                struct image *image, struct image_pin *pin)
{
    pthread_rwlock_rdlock(&caller->service->prune_lock);
    struct error *error =
        built_in_images_install(caller_store(caller), caller_settings(caller)->assets, name,
                                deadline_us)
            ?: find_and_pin(caller, name, image, pin);
    pthread_rwlock_unlock(&caller->service->prune_lock);
    return error;
}

/* A built-in image is shown as its asset is, which may be newer than its copy in the store. */
static struct error *look_up(const struct caller *caller, const char *name, struct image *image)
{
    struct image asset = {0};
    TRY(look_up_stored(caller, name, image));
    if (is_found(image) && !image->built_in)
        return NULL;
    TRY(built_in_images_find(caller_settings(caller)->assets, name, &asset));
    hide_unless_allowed(caller, &asset);
    if (!is_found(&asset))
        return NULL;
    image_release(image);
    *image = asset;
    return images_is_damaged(caller_store(caller), image->digest.text, &image->damaged);
}

struct error *service_get_image(const struct caller *caller, const char *name, struct image *image)
{
    TRY(caller_authorize(caller, SCOPE_VMS | SCOPE_IMAGES));
    TRY(look_up(caller, name, image));
    return is_found(image) ? NULL : not_found(name);
}

struct error *service_next_image(const struct caller *caller, const char *after,
                                 struct image *image)
{
    TRY(caller_authorize(caller, SCOPE_VMS | SCOPE_IMAGES));
    for (struct image_name name, hidden; !is_found(image); hidden = name, after = hidden.text) {
        TRY(images_next_name(caller_store(caller), principal_owner(caller->principal), after,
                             &name));
        built_in_images_next_name(caller_settings(caller)->assets, after, &name);
        if (!name.text[0])
            break;
        TRY(look_up(caller, name.text, image));
    }
    return NULL;
}

static struct error *unpack(const struct caller *caller, const char *reference,
                            struct input archive, struct image *image, json_t *tags, int *fd)
{
    uint64_t room;
    TRY(usage_check_images(caller_store(caller), caller->principal, image->name.text, 1, &room));
    bool quota_is_the_limit = room < IMPORT_DEFAULT_LIMITS.bytes;
    AUTO(error_free)
    struct error *error = unpacking_make_image(
        caller, archive, reference, MIN(room, IMPORT_DEFAULT_LIMITS.bytes), image, tags, fd);
    if (error && quota_is_the_limit && text_equal(error->code, "too_large"))
        return error_input("quota_exceeded", "within what is left of \"image_bytes\": %s",
                           error->message);
    return TAKE(error);
}

/* This and the next publish in the transaction, so that a name's events stay in order. */
static struct error *set_name(const struct caller *caller, const struct image *image,
                              struct image_pin *replaced)
{
    TRANSACTION(transaction, caller_store(caller));
    TRY(images_set_name(caller_store(caller), caller->principal, image, replaced));
    TRY(answers_note_made(caller_store(caller), caller->key, image->name.text));
    TRY(transaction_commit(&transaction));
    caller_publish(caller, (struct event){EVENT_IMAGE_IMPORTED, .image = image});
    return NULL;
}

static struct error *remove_name(const struct caller *caller, const struct image *image,
                                 struct image_pin *removed)
{
    TRANSACTION(transaction, caller_store(caller));
    TRY(images_remove_name(caller_store(caller), image, removed));
    if (!removed->store)
        return not_found(image->name.text);
    TRY(transaction_commit(&transaction));
    caller_publish(caller, (struct event){EVENT_IMAGE_DELETED, .image = image});
    return NULL;
}

struct error *service_name_image(const struct caller *caller, const struct image *image)
{
    AUTO_IMAGE_PIN struct image_pin replaced = {0};
    AUTO_RECORD_CHANGE struct record_change change = {0};
    TRY(sharing_upload_image(caller->service, image->owner.text, image->digest.text, NULL));
    TRY(sharing_begin_change(caller, RECORD_IMAGE, image->name.text, &change));
    TRY(set_name(caller, image, &replaced));
    TRY(images_sync_names(caller_store(caller), &replaced));
    TRY(record_change_commit(&change));
    return boot_snapshots_prune(caller_store(caller));
}

struct error *service_keep_image(const struct caller *caller, int fd, struct image *image)
{
    AUTO_IMAGE_PIN struct image_pin pin = {0};
    TRY(images_store(caller_store(caller), fd, image, &pin));
    return service_name_image(caller, image);
}

static struct error *check_may_import(const struct caller *caller)
{
    TRY(caller_authorize(caller, SCOPE_IMAGES));
    if (!ceilings_allow_own_images(caller->principal))
        return error_input("over_ceiling", "the token's ceilings name the images that it may have");
    return NULL;
}

struct error *service_check_image_name(const struct caller *caller, const char *name)
{
    TRY(check_may_import(caller));
    return image_name_check(name);
}

static struct error *check_built_in(const struct caller *caller, const char *name)
{
    TRY(ceilings_check_operator_field(caller->principal, "built_in"));
    return text_equal(name, IMAGE_DOCKER)
               ? NULL
               : error_input("invalid_field", "\"built_in\" is only for the image \"docker\"");
}

static struct error *import(const struct caller *caller, const char *name, const char *reference,
                            struct input archive, struct image *image)
{
    AUTO_CLOSE int fd = -1;
    image->name = image_name_canonical(name);
    TRY(unpack(caller, reference, archive, image, NULL, &fd));
    image->owner = id_from_text(principal_owner(caller->principal));
    return service_keep_image(caller, fd, image);
}

struct error *service_import_built_image(const struct caller *caller, const char *name,
                                         struct input archive, struct image *image)
{
    TRY(service_check_image_name(caller, name));
    return import(caller, name, NULL, archive, image);
}

struct error *service_import_image(const struct caller *caller, const char *name,
                                   const char *reference, struct input archive, struct image *image)
{
    AUTO_BUDGET_CLAIM struct budget_claim claim = {&caller->service->budget, caller->token};
    TRY(service_check_image_name(caller, name));
    if (image->built_in)
        TRY(check_built_in(caller, name));
    TRY(budget_claim_import(&claim));
    return import(caller, name, reference, archive, image);
}

/* The first name comes last, so that `image` ends up with it. */
static struct error *give_names(const struct caller *caller, const json_t *names,
                                struct image *image)
{
    for (size_t i = json_array_size(names); i-- > 0;) {
        image->name = image_name_canonical(json_string_value(json_array_get(names, i)));
        TRY(error_wrap(service_name_image(caller, image), "name it \"%s\"", image->name.text));
    }
    return NULL;
}

/* A downloaded archive must not decide what "default" means, for its importer or for tokens. */
static struct error *skip_built_in_names(json_t *names, size_t first, json_t *skipped)
{
    for (size_t i = json_array_size(names); i-- > first;) {
        const char *name = json_string_value(json_array_get(names, i));
        if (!built_in_images_has_recipe(name) && !text_equal(name, IMAGE_DOCKER))
            continue;
        if (json_array_insert(skipped, 0, json_array_get(names, i)) < 0)
            return error_no_memory();
        json_array_remove(names, i);
    }
    return NULL;
}

struct error *service_import_tagged_image(const struct caller *caller, const char *name,
                                          const char *reference, struct input archive,
                                          struct image *image, json_t *names, json_t *skipped)
{
    AUTO_BUDGET_CLAIM struct budget_claim claim = {&caller->service->budget, caller->token};
    AUTO_IMAGE_PIN struct image_pin pin = {0};
    AUTO_CLOSE int fd = -1;
    TRY(name ? service_check_image_name(caller, name) : check_may_import(caller));
    TRY(budget_claim_import(&claim));
    image->name = image_name_canonical(name ?: "");
    image->owner = id_from_text(principal_owner(caller->principal));
    if (name && json_array_append_new(names, json_string(image->name.text)) < 0)
        return error_no_memory();
    TRY(unpack(caller, reference, archive, image, names, &fd));
    TRY(skip_built_in_names(names, name != NULL, skipped));
    if (!json_array_size(names))
        return error_input("missing_field", "the archive has no tag%s, so give the image a name",
                           json_array_size(skipped) ? " but a built-in image's" : "");
    TRY(images_store(caller_store(caller), fd, image, &pin));
    return give_names(caller, names, image);
}

struct error *service_delete_image(const struct caller *caller, const char *name)
{
    AUTO_IMAGE struct image image = {0};
    AUTO_IMAGE_PIN struct image_pin removed = {0};
    TRY(caller_authorize(caller, SCOPE_IMAGES));
    TRY(service_get_image(caller, name, &image));
    if (image.built_in)
        return error_input("built_in_image", "the image \"%s\" is built in", name);
    if (!text_equal(image.owner.text, principal_owner(caller->principal)))
        return error_input("forbidden", "the image \"%s\" is the operator's", name);
    AUTO_RECORD_CHANGE struct record_change change = {0};
    TRY(sharing_begin_change(caller, RECORD_IMAGE, image.name.text, &change));
    TRY(remove_name(caller, &image, &removed));
    TRY(images_sync_names(caller_store(caller), &removed));
    TRY(record_change_commit(&change));
    return boot_snapshots_prune(caller_store(caller));
}
