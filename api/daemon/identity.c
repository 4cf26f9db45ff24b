#include "api/daemon/identity.h"

#include "api/daemon/agent_call.h"
#include "base/io.h"
#include "base/thread.h"

#define ENTROPY_BYTES 64

static struct error *begin(struct vm *vm, int64_t timeout_ms, struct agent_call **call)
{
    uint8_t entropy[ENTROPY_BYTES];
    struct timespec now;
    TRY(random_bytes(entropy, sizeof entropy));
    TRY(agent_call_open_at_once(vm, MESSAGE_IDENTITY, call));
    (*call)->patience_ms = timeout_ms;
    clock_gettime(CLOCK_REALTIME, &now);

    const json_t *config = vm->spec.image_config;
    struct channel *channel = &(*call)->channel;
    channel_put_bytes(channel, TAG_ENTROPY, (struct span){entropy, sizeof entropy});
    channel_put_number(channel, TAG_TIME,
                       (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec);
    channel_put_text(channel, TAG_USER, json_text_at(config, "user"));
    channel_put_text(channel, TAG_PATH, json_text_at(config, "workdir"));
    size_t index;
    json_t *variable;
    json_array_foreach(json_object_get(config, "env"), index, variable)
        channel_put_text(channel, TAG_VARIABLE, json_string_value(variable));
    return NULL;
}

static struct error *finish(struct agent_call *call)
{
    struct message answer;
    TRY(agent_call_expect(call, MESSAGE_IDENTITY, &answer));
    return agent_call_finish(call);
}

struct error *identity_send_common(struct vm *vm, uint64_t grow_root_to, int64_t timeout_ms)
{
    AUTO(agent_call_close) struct agent_call *call = NULL;
    TRY(begin(vm, timeout_ms, &call));
    channel_put_number(&call->channel, TAG_SIZE, grow_root_to);
    return finish(call);
}

static struct error *send_own(struct vm *vm, int64_t timeout_ms)
{
    const json_t *network = json_object_get(vm->attachments, "network");
    AUTO(agent_call_close) struct agent_call *call = NULL;
    TRY(begin(vm, timeout_ms, &call));
    channel_put_text(&call->channel, TAG_HOST_NAME, vm_title(vm));
    channel_put_text(&call->channel, TAG_ADDRESS, json_text_at(network, "address"));
    channel_put_text(&call->channel, TAG_GATEWAY, json_text_at(network, "gateway"));
    const char *name;
    json_t *value;
    json_object_foreach(vm->spec.env, name, value)
        agent_put_variable(&call->channel, name, json_string_value(value));
    return finish(call);
}

struct error *identity_send(struct vm *vm, int64_t timeout_ms)
{
    TRY(send_own(vm, timeout_ms));
    HOLD(&vm->lock);
    vm->takes_calls = true;
    return NULL;
}
