#include "api/front/router/locate.h"

#include <xxhash.h>

#include "api/common/names.h"
#include "api/front/router/budget.h"
#include "base/text.h"

#define SUFFIX_LENGTH 2 /* that a VM's id has of its first host's */
#define FIRST_TRIES 4   /* beyond the likely hosts, to find one that judges the token */
#define NEW_NAME_TIMEOUT_MS 2000
#define GRACE_MS 20 /* a probe that is cancelled costs its connection */

const struct kind kind_vm = {"vms", "VM", ID_PREFIX_VM, "vm_not_found"};
const struct kind kind_snapshot = {"snapshots", "snapshot", ID_PREFIX_SNAPSHOT,
                                   "snapshot_not_found"};
const struct kind kind_volume = {"volumes", "volume", ID_PREFIX_VOLUME, "volume_not_found"};
const struct kind kind_approval = {"approvals", "approval", ID_PREFIX_APPROVAL,
                                   "approval_not_found"};

/* A new entry takes the place of whichever hashes alike. */
static struct hint {
    uint64_t hash;
    struct host *host;
} hints[1 << 17];

struct subject subject_of(const struct request *request, const struct kind *kind,
                          const char *reference)
{
    return (struct subject){kind, reference, request->authorization ?: ""};
}

static bool is_id(const struct subject *subject)
{
    return text_after(subject->reference, subject->kind->id_prefix) &&
           !name_is_valid(subject->reference);
}

static uint64_t hash_text(const char *text, uint64_t seed)
{
    return XXH3_64bits_withSeed(text, strlen(text), seed);
}

static uint64_t hash_of(const struct subject *subject)
{
    uint64_t hash = hash_text(subject->reference, hash_text(subject->kind->collection, 0));
    return is_id(subject) ? hash : hash_text(subject->owner, hash);
}

void locate_remember(const struct subject *subject, struct host *host)
{
    uint64_t hash = hash_of(subject);
    hints[hash % ARRAY_SIZE(hints)] = (struct hint){hash, host};
}

struct host *locate_recall(const struct subject *subject)
{
    uint64_t hash = hash_of(subject);
    const struct hint *hint = &hints[hash % ARRAY_SIZE(hints)];
    return hint->host && hint->hash == hash && hint->host->id.text[0] ? hint->host : NULL;
}

bool subject_may_be_from(const struct subject *subject, const char *host_id)
{
    const char *id = subject->reference;
    return subject->kind == &kind_vm && MIN(strlen(id), strlen(host_id)) >= SUFFIX_LENGTH &&
           text_equal(id + strlen(id) - SUFFIX_LENGTH, host_id + strlen(host_id) - SUFFIX_LENGTH) &&
           is_id(subject);
}

size_t locate_prefer_likely(const struct subject *subject, struct survey *survey)
{
    struct host *recalled = locate_recall(subject);
    size_t count = 0;
    for (EACH_HOST(host)) {
        if (host != recalled && subject_may_be_from(subject, host->id.text))
            count += survey_prefer(survey, host);
    }
    return count + survey_prefer(survey, recalled);
}

struct host *locate_guess(const struct subject *subject)
{
    struct host *guess = locate_recall(subject);
    if (guess)
        return host_is_usable(guess) ? guess : NULL;
    for (EACH_HOST(host)) {
        if (!subject_may_be_from(subject, host->id.text))
            continue;
        if (guess)
            return NULL;
        guess = host;
    }
    return host_is_usable(guess) ? guess : NULL;
}

void location_release(struct location *location)
{
    roster_release(&location->roster);
    json_decref(location->missing);
    *location = (struct location){0};
}

char *subject_target(const struct subject *subject)
{
    AUTO_BUFFER struct buffer target = {0};
    url_append(&target, "/v1/{}/{}", subject->kind->collection, subject->reference);
    return target.failed ? NULL : strndup((const char *)target.data, target.size);
}

struct search {
    const struct request *request;
    struct survey survey;
    size_t likely;
};

static void search_release(struct search *search)
{
    survey_release(&search->survey);
}

static bool is_absent(const struct search *search, const struct answer *answer)
{
    return answer->status == 404 || (search->request->is_by_share && answer->status == 401);
}

static bool settles(void *search, const struct answer *answer)
{
    return answer->status == 204 || (answer_is_refusal(answer) && !is_absent(search, answer));
}

static bool ends_first_round(void *context, const struct answer *answer)
{
    const struct search *search = context;
    return settles(context, answer) ||
           (is_absent(search, answer) && answer + 1 >= search->survey.answers + search->likely);
}

/* Only the host that had it can say that it has expired. */
static bool knows_of_expiry(const struct answer *answer)
{
    return strstr(json_text_at(json_object_get(answer->body, "error"), "message") ?: "",
                  EXPIRED_AT);
}

/* A host that refuses a probe for its rate would take the request, and might do so wrongly. */
static struct error *conclude(struct search *search, struct location *location)
{
    const struct answer *found = survey_find(&search->survey, 204), *refusal = NULL, *absent = NULL;
    for (EACH_ANSWER(answer, &search->survey)) {
        if (!is_absent(search, answer) && answer_is_refusal(answer))
            refusal = answer;
        else if (is_absent(search, answer) && !(absent && knows_of_expiry(absent)))
            absent = answer;
    }
    if (absent)
        location->host = absent->host;
    location->is_found = found;
    location->is_refused = !found && refusal;
    if (found || refusal)
        location->host = (found ?: refusal)->host;
    return location->is_refused && !answer_refuses_credential(refusal) ? answer_refusal(refusal)
                                                                       : NULL;
}

static struct error *search_once(const struct request *request, const struct subject *subject,
                                 const struct question *probe, struct location *location)
{
    __attribute__((cleanup(search_release))) struct search search = {request};
    struct survey *survey = &search.survey;
    location_release(location);
    TRY(survey_init(survey, NULL));
    search.likely = locate_prefer_likely(subject, survey);
    TRY(survey_run(survey, &(struct survey_terms){probe, NULL, ends_first_round, &search,
                                                  search.likely + FIRST_TRIES,
                                                  .pace.is_one_by_one = true}));
    TRY(conclude(&search, location));
    if (location->is_found || location->is_refused)
        return NULL;
    TRY(request->is_by_share || !location->host
            ? budget_spend_for_stranger(request->exchange->client, survey->count)
            : budget_spend_for_token(request->authorization ?: "", survey->count));
    TRY(survey_run(
        survey, &(struct survey_terms){probe, NULL, settles, &search, .pace.grace_ms = GRACE_MS}));
    TRY(conclude(&search, location));
    if (location->is_found || location->is_refused)
        return NULL;
    TRY(location->host ? roster_read(request, &location->roster) : error_no_host());
    return roster_list_missing(&location->roster, survey, &location->missing);
}

static struct error *search(const struct request *request, const struct subject *subject,
                            unsigned timeout_ms, struct location *location)
{
    AUTO_FREE char *target = subject_target(subject);
    if (!target)
        return error_no_memory();
    struct question probe = request_question(request, target);
    probe.is_probe = true;
    probe.timeout_ms = timeout_ms;
    /* A share's key means something only together with its port. */
    if (request->is_by_share) {
        probe.method = request->exchange->method;
        probe.target = request->exchange->target;
    }
    TRY(search_once(request, subject, &probe, location));
    if (location->roster.has_new_host)
        TRY(search_once(request, subject, &probe, location));
    if (location->is_found)
        locate_remember(subject, location->host);
    return NULL;
}

struct error *locate(const struct request *request, const struct subject *subject,
                     struct location *location)
{
    return search(request, subject, HOST_TIMEOUT_MS, location);
}

struct error *locate_new_name(const struct request *request, const struct subject *subject,
                              struct location *location)
{
    return search(request, subject, NEW_NAME_TIMEOUT_MS, location);
}

struct error *location_check_sure(const struct location *location, const struct subject *subject)
{
    for (size_t i = 0; i < json_array_size(location->missing); i++) {
        const char *id = json_string_value(json_array_get(location->missing, i));
        if (!roster_calls_lost(&location->roster, id))
            return error_http(503, "host_unreachable",
                              "the %s \"%.100s\" may be on the host %s, which does not answer",
                              subject->kind->noun, subject->reference, id);
    }
    return NULL;
}

struct error *error_name_taken(const struct subject *subject)
{
    return error_http(409, "name_taken", "a %s named \"%.100s\" exists on another host",
                      subject->kind->noun, subject->reference);
}
