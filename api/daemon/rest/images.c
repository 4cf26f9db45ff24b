/* The routes about root images. */
#include "api/daemon/rest/images.h"

#include "api/daemon/rest/endpoints.h"
#include "api/daemon/rest/page.h"
#include "api/daemon/service/images.h"

json_t *json_from_image(const struct image *image)
{
    return json_pack("{s:s, s:s, s:b, s:b, s:I, s:I, s:o, s:O}", "name", image->name.text, "digest",
                     image->digest.text, "built_in", image->built_in, "damaged", image->damaged,
                     "bytes", (json_int_t)image->stored_bytes, "disk_mib",
                     (json_int_t)howmany(image->size, MIB), "created_at",
                     json_from_time(image->created_ms), "config", image->config);
}

static struct error *get_image(struct request *request)
{
    AUTO_IMAGE struct image image = {0};
    TRY(service_get_image(&request->caller, request->parameters[0], &image));
    return respond_json(request, json_from_image(&image));
}

const struct endpoint endpoint_get_image = {get_image};

static const struct field import_query[] = {
    {"reference", FIELD_TEXT, 1, LIMIT_PATH_BYTES},
    {"built_in", FIELD_BOOLEAN},
    {0},
};

static struct error *put_image(struct request *request)
{
    AUTO_IMAGE struct image image = {.built_in = json_true_at(request->query, "built_in")};
    TRY(service_import_image(&request->caller, request->parameters[0],
                             json_text_at(request->query, "reference"), request_upload(request),
                             &image));
    request->http->status = 201;
    return respond_json(request, json_from_image(&image));
}

const struct endpoint endpoint_put_image = {put_image, .query = import_query, .uploads = true};

static const struct field tagged_import_query[] = {
    {"name", FIELD_TEXT, 1, LIMIT_IMAGE_NAME_BYTES},
    {"reference", FIELD_TEXT, 1, LIMIT_PATH_BYTES},
    {0},
};

static struct error *post_image(struct request *request)
{
    AUTO_IMAGE struct image image = {0};
    AUTO_JSON json_t *names = json_array(), *skipped = json_array();
    TRY(service_import_tagged_image(&request->caller, json_text_at(request->query, "name"),
                                    json_text_at(request->query, "reference"),
                                    request_upload(request), &image, names, skipped));
    AUTO_JSON json_t *answer = json_from_image(&image);
    TRY(json_put(answer, "names", TAKE(names)));
    TRY(json_put(answer, "skipped_names", TAKE(skipped)));
    request->http->status = 201;
    return respond_json(request, TAKE(answer));
}

const struct endpoint endpoint_post_image = {post_image, .query = tagged_import_query,
                                             .uploads = true};

static struct error *next_image(struct request *request, const char *after, json_t **item)
{
    AUTO_IMAGE struct image image = {0};
    TRY(service_next_image(&request->caller, after, &image));
    return image.name.text[0] ? page_set_item(item, json_from_image(&image)) : NULL;
}

static struct error *list_images(struct request *request)
{
    return respond_page(request, "images", "name", next_image);
}

const struct endpoint endpoint_list_images = {list_images, .query = page_query};

static struct error *delete_image(struct request *request)
{
    return service_delete_image(&request->caller, request->parameters[0]);
}

const struct endpoint endpoint_delete_image = {delete_image};
