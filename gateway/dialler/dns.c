#include "gateway/dialler/dns.h"

#include <arpa/inet.h>

#define HEADER_BYTES 12
#define LABEL_BYTES_MAX 63
#define NAME_BYTES_MAX 255

#define FLAG_RESPONSE 0x80 /* in the third byte */
#define FLAGS_OPCODE 0x78
#define FLAG_RECURSION_DESIRED 0x01
#define FLAG_RECURSION_AVAILABLE 0x80 /* in the fourth */

#define TTL_S 5

static const uint8_t address_type_and_class[] = {0, 1, 0, 1};

/* Returns the name's size in the message, or 0. A question has nothing to point back to. */
static size_t parse_name(struct span rest, struct dns_query *query, bool *is_a_hosts)
{
    char text[NAME_BYTES_MAX] = "";
    size_t size = 0;
    bool has_dots = false;
    for (size_t label; size < rest.size && (label = rest.data[size]); size += 1 + label) {
        if (label > LABEL_BYTES_MAX || size + 1 + label >= MIN(rest.size, NAME_BYTES_MAX))
            return 0;
        has_dots |= memchr(rest.data + size + 1, '.', label) != NULL;
        memcpy(text + size, rest.data + size + 1, label);
        text[size + label] = '.';
    }
    *is_a_hosts = !has_dots && host_name_parse(text, size, &query->name);
    return size < rest.size ? size + 1 : 0;
}

void dns_parse(struct span message, struct dns_query *query)
{
    *query = (struct dns_query){DNS_NOT_A_QUERY};
    if (message.size < HEADER_BYTES || (message.data[2] & FLAG_RESPONSE))
        return;
    struct span rest = {message.data + HEADER_BYTES, message.size - HEADER_BYTES};
    bool is_a_hosts = false, has_one_question = message.data[4] == 0 && message.data[5] == 1;
    size_t name_size = parse_name(rest, query, &is_a_hosts);

    query->size = HEADER_BYTES;
    if ((message.data[2] & FLAGS_OPCODE) || !has_one_question || !name_size ||
        rest.size - name_size < sizeof address_type_and_class) {
        query->kind = DNS_MALFORMED;
    } else {
        bool for_address = memcmp(rest.data + name_size, address_type_and_class,
                                  sizeof address_type_and_class) == 0;
        query->kind = !is_a_hosts   ? DNS_ODD_NAME
                      : for_address ? DNS_FOR_ADDRESS
                                    : DNS_FOR_OTHER_RECORDS;
        query->size += name_size + sizeof address_type_and_class;
    }
    memcpy(query->bytes, message.data, query->size);
}

void dns_answer(const struct dns_query *query, enum dns_code code, uint32_t ipv4,
                struct buffer *answer)
{
    uint8_t header[HEADER_BYTES] = {
        query->bytes[0],
        query->bytes[1],
        FLAG_RESPONSE | (query->bytes[2] & (FLAGS_OPCODE | FLAG_RECURSION_DESIRED)),
        FLAG_RECURSION_AVAILABLE | code,
        [5] = query->size > HEADER_BYTES,
        [7] = ipv4 != 0,
    };
    buffer_append(answer, header, sizeof header);
    buffer_append(answer, query->bytes + HEADER_BYTES, query->size - HEADER_BYTES);
    if (!ipv4)
        return;
    static const uint8_t questions_name[] = {0xc0, HEADER_BYTES};
    static const uint8_t ttl_and_size[] = {0, 0, 0, TTL_S, 0, sizeof ipv4};
    buffer_append(answer, questions_name, sizeof questions_name);
    buffer_append(answer, address_type_and_class, sizeof address_type_and_class);
    buffer_append(answer, ttl_and_size, sizeof ttl_and_size);
    buffer_append(answer, &(uint32_t){htonl(ipv4)}, sizeof ipv4);
}
