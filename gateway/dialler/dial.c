/*
 * The steps of one flow: check the name, resolve it, check the address, connect, pass the socket.
 */
#include "gateway/dialler/dial.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/message.h"
#include "base/text.h"
#include "gateway/dialler/dns.h"
#include "gateway/protocol/own_addresses.h"
#include "gateway/protocol/stack_channel.h"

/* The first applies while more addresses remain to be tried, the second to the last address. */
#define CONNECT_TIMEOUT_US (4 * UINT64_C(1000000))
#define LAST_CONNECT_TIMEOUT_US (60 * UINT64_C(1000000))

/* Well before a NAT forgets a connection that waits for a slow answer. */
#define KEEP_ALIVE_S 60

#define NOT_ALLOWED "not in the allowlist"

void dialler_record_locked(struct dialler *dialler, struct journal_event event)
{
    error_free(journal_add(dialler->journal, &event));
}

static void note(const struct dial *dial, enum journal_outcome outcome, const char *reason)
{
    struct address_text address = address_format(dial->address);
    dialler_record_locked(dial->dialler,
                          journal_event(dial->service.udp ? JOURNAL_UDP : JOURNAL_TCP, outcome,
                                        dial->name.text[0] ? dial->name.text : address.text,
                                        dial->service.port, NULL, reason));
}

static void tell_stack(const struct dial *dial, enum channel_type type, int fd)
{
    struct dialler *dialler = dial->dialler;
    struct channel_message message = {type, dial->id};
    if (dial->stack_has_it && !dialler->broken)
        dialler->broken =
            message_send(dialler->files.stack, &message, sizeof message, &fd, fd >= 0, 0);
}

struct dial_reference dial_reference_to(const struct dial *dial)
{
    return (struct dial_reference){dial->dialler, dial->id, dial->serial};
}

struct dial *dial_from_reference(struct dial_reference reference)
{
    struct dial *dial = reference.dialler->slots[reference.id % GATEWAY_FLOWS_MAX];
    return dial && dial->serial == reference.serial && dial->state != DIAL_CUT ? dial : NULL;
}

void dial_disconnect(struct dial *dial)
{
    if (dial->fd >= 0)
        (void)connect(dial->fd, &(struct sockaddr){AF_UNSPEC}, sizeof(struct sockaddr));
}

void dial_cut(struct dial *dial)
{
    if (dial->state == DIAL_CUT)
        return;
    dial_disconnect(dial);
    dial->state = DIAL_CUT;
    tell_stack(dial, CHANNEL_CUT, -1);
    if (dial->fd >= 0)
        shutdown(dial->fd, SHUT_RDWR);
}

void dial_refuse(struct dial *dial, enum journal_outcome outcome, const char *reason)
{
    note(dial, outcome, reason);
    dial_cut(dial);
}

void dial_release(struct dial *dial)
{
    if (dial->stack_has_it || dial->thread_has_it || dial->relay)
        return;
    LIST_REMOVE(dial, link);
    fd_close(&dial->fd);
    buffer_release(&dial->queries);
    free(dial);
}

/*
 * Shuts the socket down before closing our copy: if the stack kept its own, we could no longer cut
 * it. A dial that a relay or a thread still uses stays on the list.
 */
void dial_close(struct dial *dial, bool aborted)
{
    dial->stack_has_it = false;
    if (dial->thread_has_it)
        return;
    if (aborted || dial->service.udp)
        dial_cut(dial);
    else if (dial->relay)
        relay_drain(dial);
    else if (dial->fd >= 0)
        shutdown(dial->fd, SHUT_RDWR);
    dial_release(dial);
}

static bool is_admitted(const struct dial *dial, struct address address)
{
    const struct allowlist *list = dial->dialler->allowlist;
    if (!allowlist_admits(list, dial->name.text, address, dial->service))
        return false;
    /* A program that has checked the stand-in must not be led to a private server after all. */
    if (address_reserved_prefix(address))
        return !dial->looked_public;
    return allowlist_spells_address(list, address, dial->service) ||
           !address_is_own(address, json_string_value(json_object_get(dial->dialler->settings,
                                                                      "outer_addresses")));
}

bool dial_admits_any_site(const struct dial *dial)
{
    return name_is_host_alias(dial->name.text) ||
           allowlist_admits(dial->dialler->allowlist, "", dial->address, dial->service);
}

void dial_check_allowlist(struct dial *dial)
{
    bool stays =
        dial->state == DIAL_RESOLVING
            ? allowlist_admits_name(dial->dialler->allowlist, dial->name.text, dial->service)
            : is_admitted(dial, dial->address) && (!dial->unscreened || dial_admits_any_site(dial));
    if (!stays && dial->state != DIAL_NAME_SERVICE && dial->state != DIAL_CUT)
        dial_refuse(dial, JOURNAL_DENIED, "cut by a change of the allowlist");
}

static void hand_over(struct dial *dial)
{
    AUTO_CLOSE int relayed = -1;
    dial->state = DIAL_OPEN;
    dial->unscreened = dial->name.text[0] && !dial->service.udp && dial_admits_any_site(dial);
    AUTO(error_free)
    struct error *error = relay_is_wanted(dial) ? relay_start(dial, &relayed) : NULL;
    if (error) {
        dial_refuse(dial, JOURNAL_FAILED, error->message);
        return;
    }
    note(dial, JOURNAL_ALLOWED, NULL);
    tell_stack(dial, CHANNEL_OPENED, relayed >= 0 ? relayed : dial->fd);
}

/* The address to connect to. In an emulated host, the real loopback has another address. */
static union socket_address target_address(const struct dial *dial)
{
    const char *alias = json_string_value(json_object_get(dial->dialler->settings, "loopback"));
    struct address address = dial->address;
    if (alias && address_is_loopback(address))
        address_parse(alias, &address);
    return address_to_socket(address, dial->service.port);
}

static bool begin_connecting(struct dial *dial)
{
    union socket_address server = target_address(dial);
    dial->fd =
        socket(server.any.sa_family,
               (dial->service.udp ? SOCK_DGRAM : SOCK_STREAM) | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (dial->fd >= 0 && !dial->service.udp) {
        setsockopt(dial->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        setsockopt(dial->fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){KEEP_ALIVE_S}, sizeof(int));
        setsockopt(dial->fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    }
    return dial->fd >= 0 &&
           (connect(dial->fd, &server.any, sizeof server) == 0 || errno == EINPROGRESS);
}

static void give_up(struct dial *dial)
{
    char reason[160];
    const struct allowlist *list = dial->dialler->allowlist;
    struct address first = dial->candidates.addresses[0];
    if (dial->errnum) {
        dial_refuse(dial, JOURNAL_FAILED, strerrordesc_np(dial->errnum));
    } else if (allowlist_denies(list, first)) {
        snprintf(reason, sizeof reason, "%s is in \"deny\"", address_format(first).text);
        dial_refuse(dial, JOURNAL_DENIED, reason);
    } else if (allowlist_admits(list, dial->name.text, first, dial->service)) {
        snprintf(reason, sizeof reason,
                 address_reserved_prefix(first)
                     ? "was public when it was looked up, and now resolves to %s"
                     : "%s is the host's own address, which needs an entry of its own",
                 address_format(first).text);
        dial_refuse(dial, JOURNAL_DENIED, reason);
    } else if (dial->name.text[0]) {
        snprintf(reason, sizeof reason, "resolves to %s, which needs an entry of its own",
                 address_format(first).text);
        dial_refuse(dial, JOURNAL_DENIED, reason);
    } else {
        dial_refuse(dial, JOURNAL_DENIED, NOT_ALLOWED);
    }
}

/* The first failure is the one to report: a later address is often of a family with no route. */
static void try_next(struct dial *dial, int errnum)
{
    dial->errnum = dial->errnum ? dial->errnum : errnum;
    dial->state = DIAL_CONNECTING;
    while (dial->tried < dial->candidates.count) {
        fd_close(&dial->fd);
        dial->address = dial->candidates.addresses[dial->tried++];
        if (!is_admitted(dial, dial->address))
            continue;
        bool is_last = dial->tried == dial->candidates.count;
        dial->deadline_us =
            monotonic_us() + (is_last ? LAST_CONNECT_TIMEOUT_US : CONNECT_TIMEOUT_US);
        if (begin_connecting(dial))
            return;
        dial->errnum = dial->errnum ? dial->errnum : errno;
    }
    give_up(dial);
}

void dial_continue(struct dial *dial, bool is_ready)
{
    int errnum = ETIMEDOUT;
    if (is_ready &&
        getsockopt(dial->fd, SOL_SOCKET, SO_ERROR, &errnum, &(socklen_t){sizeof errnum}) < 0)
        errnum = errno;
    if (errnum)
        try_next(dial, errnum);
    else
        hand_over(dial);
}

static void resolved(void *context, const struct resolution *resolution)
{
    AUTO_FREE struct dial_reference *reference = context;
    struct dial *dial = dial_from_reference(*reference);
    if (dial && !resolution->count) {
        dial_refuse(dial, JOURNAL_FAILED, resolution->problem);
    } else if (dial) {
        dial->candidates = *resolution;
        try_next(dial, 0);
    }
}

static struct error *dial_name(struct dial *dial)
{
    if (!allowlist_admits_name(dial->dialler->allowlist, dial->name.text, dial->service)) {
        dial_refuse(dial, JOURNAL_DENIED, NOT_ALLOWED);
        return NULL;
    }
    struct dial_reference *reference = malloc(sizeof *reference);
    if (!reference)
        return error_no_memory();
    *reference = dial_reference_to(dial);
    resolver_look_up(dial->dialler->resolver, dial->name.text, resolved, reference);
    return NULL;
}

static void open_name_service(struct dial *dial)
{
    int pair[2];
    if (socketpair(AF_UNIX,
                   (dial->service.udp ? SOCK_DGRAM : SOCK_STREAM) | SOCK_NONBLOCK | SOCK_CLOEXEC, 0,
                   pair) < 0) {
        dial_refuse(dial, JOURNAL_FAILED, strerrordesc_np(errno));
        return;
    }
    dial->state = DIAL_NAME_SERVICE;
    dial->fd = pair[0];
    tell_stack(dial, CHANNEL_OPENED, pair[1]);
    close(pair[1]);
}

static void refuse_ping(struct dial *dial)
{
    struct address_text address = address_format(dial->address);
    dialler_record_locked(dial->dialler,
                          journal_event(JOURNAL_ICMP, JOURNAL_DENIED,
                                        dial->name.text[0] ? dial->name.text : address.text, 0,
                                        NULL, "only TCP and UDP pass"));
    dial_cut(dial);
}

struct error *dial_open(struct dialler *dialler, uint32_t id, uint32_t address, uint16_t port,
                        unsigned protocol)
{
    struct dial **slot = &dialler->slots[id % GATEWAY_FLOWS_MAX];
    if (*slot)
        return error_guest("the stack has opened flow %u twice", id);
    struct dial *dial = *slot = malloc(sizeof *dial);
    if (!dial)
        return error_no_memory();
    *dial = (struct dial){.dialler = dialler,
                          .id = id,
                          .serial = ++dialler->last_serial,
                          .stack_has_it = true,
                          .fd = -1,
                          .poll_index = -1,
                          .looked_public = is_public_stand_in(address),
                          .service = {port, protocol == IPPROTO_UDP},
                          .address = address_from_ipv4(address)};
    LIST_INSERT_HEAD(&dialler->dials, dial, link);
    const struct host_name *name = stand_in_name(&dialler->stand_ins, address);
    if (name)
        dial->name = *name;

    if (protocol != IPPROTO_TCP && protocol != IPPROTO_UDP) {
        refuse_ping(dial);
    } else if (address == GATEWAY_ROUTER && port == DNS_PORT) {
        open_name_service(dial);
    } else if (name) {
        return dial_name(dial);
    } else if (is_stand_in(address)) {
        dial_refuse(dial, JOURNAL_DENIED, "stands for no name that the guest has looked up here");
    } else {
        dial->candidates = (struct resolution){1, {dial->address}};
        try_next(dial, 0);
    }
    return NULL;
}
