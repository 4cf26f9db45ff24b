#include "api/daemon/model/network_entry.h"

#include "base/text.h"
#include "gateway/protocol/allowlist.h"

#define SPACES " \t\r\n"

json_t *network_entry_tidy(const char *text)
{
    text = text_after(text, BYTE_ORDER_MARK) ?: text;
    text += strspn(text, SPACES);
    size_t length = strlen(text);
    while (length && strchr(SPACES, text[length - 1]))
        length--;
    struct host_name name;
    size_t host_length = MIN(strcspn(text, ":/"), length);
    if (host_name_parse(text, host_length, &name) && name_is_host_alias(name.text))
        return json_pack("s+%", HOST_ALIAS, text + host_length, length - host_length)
                   ?: json_string_nocheck(text);
    return json_stringn_nocheck(text, length);
}
