/* The guest's name server. It never forwards the guest's query, and looks up only allowed names. */
#include <arpa/nameser.h>
#include <errno.h>
#include <sys/socket.h>

#include "base/text.h"
#include "gateway/dialler/dial.h"
#include "gateway/dialler/dns.h"

/* Room for a question and the options that resolvers add. */
#define MESSAGE_BYTES_MAX 1024
#define LENGTH_BYTES 2 /* before each message on TCP */
#define SERVICE_LABELS_MAX 2

struct question {
    struct dial_reference asker;
    struct dns_query query;
};

static void answer(struct dial *dial, const struct dns_query *query, enum dns_code code,
                   uint32_t ipv4, struct span reply)
{
    AUTO_BUFFER struct buffer message = {0};
    buffer_append(&message, &(uint16_t){0}, LENGTH_BYTES);
    if (reply.size)
        dns_answer_from_reply(query, reply,
                              dial->service.udp ? DNS_DATAGRAM_BYTES_MAX : DNS_ANSWER_BYTES_MAX,
                              &message);
    else
        dns_answer(query, code, ipv4, &message);
    if (message.failed)
        return;
    memcpy(message.data, &(uint16_t){htons((uint16_t)(message.size - LENGTH_BYTES))}, LENGTH_BYTES);
    struct span bytes = buffer_span(&message);
    span_advance(&bytes, dial->service.udp ? LENGTH_BYTES : 0);
    if (send(dial->fd, bytes.data, bytes.size, MSG_NOSIGNAL) != (ssize_t)bytes.size &&
        !dial->service.udp)
        dial_cut(dial);
}

static void note(struct dialler *dialler, enum journal_outcome outcome, const char *name,
                 const char *reason)
{
    dialler_record_locked(dialler, journal_event(JOURNAL_DNS, outcome, name, 0, NULL, reason));
}

/* What the log says of an allowed lookup. */
static const char *describe(const struct dns_query *query)
{
    if (query->kind == DNS_FOR_ADDRESS)
        return NULL;
    if (query->kind == DNS_FOR_OTHER_RECORDS)
        return query->type == ns_t_aaaa ? "AAAA, which is always empty"
                                        : "a type of record that is always empty";
    return query->type == ns_t_srv ? "SRV" : query->type == ns_t_mx ? "MX" : "TXT";
}

/* A name looks as private to the guest as the most private of its addresses. */
static uint32_t choose_stand_in(struct stand_ins *table, const struct host_name *name,
                                const struct resolution *resolution)
{
    for (size_t i = 0; i < resolution->count; i++)
        if (address_reserved_prefix(resolution->addresses[i]))
            return stand_in_for(table, name);
    return resolution->count ? public_stand_in_for(table, name) : 0;
}

/* The lookup is logged even if the guest has not waited for it. */
static void resolved(void *context, const struct resolution *resolution)
{
    AUTO_FREE struct question *question = context;
    const struct dns_query *query = &question->query;
    struct dialler *dialler = question->asker.dialler;
    const char *problem = resolution->count ? NULL : resolution->problem;
    note(dialler, problem ? JOURNAL_FAILED : JOURNAL_ALLOWED, query->name.text,
         problem ? problem : describe(query));
    enum dns_code code = !problem                   ? DNS_NO_ERROR
                         : resolution->no_such_name ? DNS_NO_SUCH_NAME
                                                    : DNS_SERVER_FAILURE;
    struct dial *dial = dial_from_reference(question->asker);
    if (dial)
        answer(dial, query, code, choose_stand_in(&dialler->stand_ins, &query->name, resolution),
               resolution->reply);
}

/* Records about a host lie below it, as in _ldap._tcp.example.com and _dmarc.example.com. */
static bool may_ask(const struct allowlist *list, const struct dns_query *query)
{
    const char *name = query->name.text;
    int labels = query->kind == DNS_FOR_RELAYED_RECORDS ? SERVICE_LABELS_MAX : 0;
    while (!allowlist_knows_name(list, name)) {
        if (!labels-- || name[0] != '_' || !(name = strchr(name, '.')))
            return false;
        name++;
    }
    return true;
}

/* No name server knows of the host's alias, or should hear of it. */
static bool is_relayed(const struct dns_query *query)
{
    const char *name = query->name.text;
    size_t length = strlen(name), alias = strlen(HOST_ALIAS);
    return query->kind == DNS_FOR_RELAYED_RECORDS && !name_is_host_alias(name) &&
           !(length >= alias && text_equal(name + length - alias, HOST_ALIAS) &&
             (length == alias || name[length - alias - 1] == '.'));
}

static void deny(struct dial *dial, const struct dns_query *query, enum dns_code code,
                 const char *reason)
{
    note(dial->dialler, JOURNAL_DENIED, query->name.text[0] ? query->name.text : "?", reason);
    answer(dial, query, code, 0, (struct span){0});
}

static void take_query(struct dial *dial, struct span message)
{
    struct resolver *resolver = dial->dialler->resolver;
    AUTO_FREE struct question *question = malloc(sizeof *question);
    if (!question)
        return;
    question->asker = dial_reference_to(dial);
    const struct dns_query *query = &question->query;
    dns_parse(message, &question->query);
    if (query->kind == DNS_NOT_A_QUERY)
        return;
    if (query->kind == DNS_MALFORMED)
        deny(dial, query, DNS_FORMAT_ERROR, "the query is malformed");
    else if (query->kind == DNS_ODD_NAME)
        deny(dial, query, DNS_NO_SUCH_NAME, "not the name of a host");
    else if (!may_ask(dial->dialler->allowlist, query))
        deny(dial, query, DNS_NO_SUCH_NAME, "not in the allowlist");
    else if (query->kind == DNS_FOR_ADDRESS)
        resolver_look_up(resolver, query->name.text, resolved, TAKE(question));
    else if (is_relayed(query))
        resolver_query(resolver, query->name.text, query->type, resolved, TAKE(question));
    else
        resolved(TAKE(question), &(struct resolution){0});
}

static void take_from_stream(struct dial *dial, struct span bytes)
{
    struct buffer *queries = &dial->queries;
    buffer_append(queries, bytes.data, bytes.size);
    while (dial->state != DIAL_CUT && queries->size >= LENGTH_BYTES) {
        size_t size = (size_t)queries->data[0] << 8 | queries->data[1];
        if (size > MESSAGE_BYTES_MAX || queries->failed)
            dial_cut(dial);
        if (dial->state == DIAL_CUT || queries->size < LENGTH_BYTES + size)
            return;
        take_query(dial, (struct span){queries->data + LENGTH_BYTES, size});
        buffer_consume(queries, LENGTH_BYTES + size);
    }
}

void name_service_serve(struct dial *dial)
{
    uint8_t bytes[MESSAGE_BYTES_MAX];
    ssize_t size = recv(dial->fd, bytes, sizeof bytes, 0);
    if (size < 0 && errno == EAGAIN)
        return;
    if (size >= 0 && dial->service.udp) {
        take_query(dial, (struct span){bytes, (size_t)size});
    } else if (size > 0) {
        take_from_stream(dial, (struct span){bytes, (size_t)size});
    } else {
        /* An orderly end, so that the guest still gets the answers that are on their way. */
        dial->state = DIAL_CUT;
        shutdown(dial->fd, SHUT_RDWR);
    }
}
