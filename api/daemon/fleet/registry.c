#include "api/daemon/fleet/registry.h"

#include "api/daemon/vm/state.h"
#include "base/text.h"
#include "base/thread.h"

void vm_list_release(struct vm_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        vm_release(list->items[i]);
    free(list->items);
    *list = (struct vm_list){0};
}

struct error *registry_check_open(const struct registry *registry)
{
    return registry->closed ? error_input("shutting_down", "the daemon is shutting down") : NULL;
}

/* The index of the first VM whose id sorts after `id`. */
static size_t index_after(const struct vm_list *list, const char *id)
{
    size_t low = 0, high = list->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(vm_ref_of(list->items[middle])->id.text, id) <= 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct vm *find_by_id(const struct vm_list *list, const char *id)
{
    size_t after = index_after(list, id);
    struct vm *vm = after ? list->items[after - 1] : NULL;
    return vm && text_equal(vm_ref_of(vm)->id.text, id) ? vm : NULL;
}

struct error *registry_add(struct registry *registry, struct vm **vms, size_t count)
{
    struct vm_list *list = &registry->vms;
    if (list->count + count > registry->capacity) {
        struct vm **grown = reallocarray(list->items, 2 * (list->count + count), sizeof *grown);
        if (!grown)
            return error_no_memory();
        list->items = grown;
        registry->capacity = 2 * (list->count + count);
    }
    for (size_t i = 0; i < count; i++) {
        size_t index = index_after(list, vm_ref_of(vms[i])->id.text);
        memmove(list->items + index + 1, list->items + index,
                (list->count++ - index) * sizeof *list->items);
        list->items[index] = vm_retain(vms[i]);
    }
    return NULL;
}

void registry_remove(struct registry *registry, struct vm *vm)
{
    struct vm_list *list = &registry->vms;
    const char *id = vm_ref_of(vm)->id.text;
    HOLD(&registry->lock);
    if (find_by_id(list, id) != vm)
        return;
    size_t after = index_after(list, id);
    memmove(list->items + after - 1, list->items + after,
            (list->count-- - after) * sizeof *list->items);
    vm_release(vm);
    pthread_cond_broadcast(&registry->changed);
}

static bool is_seen(struct vm *vm, const struct principal *principal)
{
    return principal_sees_vm(principal, vm_ref_of(vm)) && vm_is_listed(vm);
}

/* Whoever sees all VMs names only its own, so that no token's VM can be taken for one of those. */
static struct vm *find_by_name(const struct vm_list *list, const struct principal *principal,
                               const char *name)
{
    for (size_t i = 0; *name && i < list->count; i++) {
        const struct vm_ref *ref = vm_ref_of(list->items[i]);
        if (text_equal(ref->name.text, name) &&
            (!principal_sees_all(principal) ||
             text_equal(ref->owner.text, principal_owner(principal))) &&
            is_seen(list->items[i], principal))
            return list->items[i];
    }
    return NULL;
}

struct error *registry_find(struct registry *registry, const struct principal *principal,
                            const char *key, struct vm **vm)
{
    HOLD(&registry->lock);
    struct vm *found = find_by_id(&registry->vms, key);
    if (!found)
        found = find_by_name(&registry->vms, principal, key);
    if (!found || !is_seen(found, principal))
        return error_input("vm_not_found", "no VM \"%.100s\"", key);
    *vm = vm_retain(found);
    return NULL;
}

bool registry_has(struct registry *registry, const struct principal *principal, const char *key)
{
    AUTO(vm_release) struct vm *found = NULL;
    error_free(registry_find(registry, principal, key, &found));
    if (found || principal->grant)
        return found;
    HOLD(&registry->lock);
    for (size_t i = 0; i < registry->vms.count; i++) {
        const struct vm_ref *ref = vm_ref_of(registry->vms.items[i]);
        if (text_equal(ref->name.text, key) &&
            text_equal(ref->owner.text, principal_owner(principal)) &&
            vm_state_of(registry->vms.items[i]) == VM_STARTING)
            return true;
    }
    return false;
}

struct vm *registry_next(struct registry *registry, const struct principal *principal,
                         const char *after)
{
    const struct vm_list *list = &registry->vms;
    HOLD(&registry->lock);
    for (size_t i = index_after(list, after); i < list->count; i++)
        if (is_seen(list->items[i], principal))
            return vm_retain(list->items[i]);
    return NULL;
}

struct vm *registry_get(struct registry *registry, const char *id)
{
    HOLD(&registry->lock);
    struct vm *vm = find_by_id(&registry->vms, id);
    return vm ? vm_retain(vm) : NULL;
}

size_t registry_count(struct registry *registry)
{
    HOLD(&registry->lock);
    return registry->vms.count;
}

struct error *registry_select(struct registry *registry, bool (*test)(struct vm *vm),
                              struct vm_list *list)
{
    const struct vm_list *all = &registry->vms;
    HOLD(&registry->lock);
    *list = (struct vm_list){calloc(all->count + 1, sizeof *list->items)};
    if (!list->items)
        return error_no_memory();
    for (size_t i = 0; i < all->count; i++)
        if (!test || test(all->items[i]))
            list->items[list->count++] = vm_retain(all->items[i]);
    return NULL;
}

bool registry_try_claim(struct registry *registry, struct claim *claim)
{
    const struct claim *other;
    LIST_FOREACH(other, &registry->claims, link)
        if (text_equal(other->key, claim->key))
            return false;
    LIST_INSERT_HEAD(&registry->claims, claim, link);
    return true;
}

void registry_end_claim(struct registry *registry, struct claim *claim)
{
    HOLD(&registry->lock);
    LIST_REMOVE(claim, link);
    pthread_cond_broadcast(&registry->changed);
}
