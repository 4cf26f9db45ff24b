#include "rootfs/import/tree.h"

#include <limits.h>
#include <search.h>

#include "base/text.h"

#define SYMLINKS_MAX 40        /* in one path, as in Linux */
#define ALLOCATION_OVERHEAD 48 /* what malloc and tsearch add, on average */

struct allocation {
    struct allocation *older;
    uint64_t bytes[];
};

static const struct attributes implied_directory = {.mode = S_IFDIR | 0755};

struct error *tree_check_memory(const struct tree *tree)
{
    uint64_t limit = tree->import->limits.memory_bytes;
    if (tree->memory_bytes + spool_memory_bytes(tree->spool) > limit)
        return too_large("the image's names and attributes take more than the limit of %llu MiB",
                         (unsigned long long)(limit / MIB));
    return NULL;
}

struct error *tree_allocate(struct tree *tree, size_t size, void *pointer)
{
    tree->memory_bytes += size + ALLOCATION_OVERHEAD;
    TRY(tree_check_memory(tree));
    struct allocation *allocation = calloc(1, sizeof *allocation + size);
    if (!allocation)
        return error_no_memory();
    allocation->older = tree->allocations;
    tree->allocations = allocation;
    void *bytes = allocation->bytes;
    memcpy(pointer, &bytes, sizeof bytes);
    return NULL;
}

static struct error *new_node(struct tree *tree, struct node *parent,
                              const struct attributes *attributes, struct node **node)
{
    TRY(tree_allocate(tree, sizeof **node, node));
    (*node)->attributes = *attributes;
    if (!S_ISDIR(attributes->mode))
        return NULL;
    (*node)->parent = parent ? parent : *node;
    (*node)->depth = parent ? parent->depth + 1 : 0;
    (*node)->older = tree->newest_directory;
    tree->newest_directory = *node;
    if ((*node)->depth > IMPORT_DEPTH_MAX)
        return too_large("directories nest deeper than the limit of %d", IMPORT_DEPTH_MAX);
    return NULL;
}

struct error *tree_new(const struct import *import, struct tree **tree)
{
    AUTO(tree_free) struct tree *new = calloc(1, sizeof *new);
    if (!new)
        return error_no_memory();
    new->import = import;
    TRY(spool_new(import, &new->spool));
    TRY(new_node(new, NULL, &implied_directory, &new->root));
    *tree = TAKE(new);
    return NULL;
}

static void leave_alone(void *entry)
{
}

void tree_free(struct tree *tree)
{
    if (!tree)
        return;
    for (struct node *directory = tree->newest_directory; directory; directory = directory->older)
        tdestroy(directory->entries, leave_alone);
    for (struct allocation *allocation; (allocation = tree->allocations); free(allocation))
        tree->allocations = allocation->older;
    spool_free(tree->spool);
    free(tree);
}

static int compare_names(const void *first, const void *second)
{
    return strcmp(((const struct child *)first)->name, ((const struct child *)second)->name);
}

static struct child *find_entry(const struct node *directory, const char *name)
{
    struct child **found = tfind(&(struct child){name}, &directory->entries, compare_names);
    return found ? *found : NULL;
}

static struct error *set_entry(struct tree *tree, struct node *directory, const char *name,
                               struct node *node)
{
    if (++tree->entry_count > tree->import->limits.entries)
        return too_large("the image has more than the limit of %llu entries",
                         (unsigned long long)tree->import->limits.entries);
    struct child *entry = find_entry(directory, name);
    if (!entry) {
        TRY(tree_allocate(tree, sizeof *entry + strlen(name) + 1, &entry));
        entry->name = memcpy(entry + 1, name, strlen(name));
        if (!tsearch(entry, &directory->entries, compare_names))
            return error_no_memory();
    }
    entry->node = node;
    entry->layer = tree->layer;
    return NULL;
}

enum {
    WALK_CREATE = 1,       /* make missing directories, and claim the others for this layer */
    WALK_FOLLOW = 2,       /* follow symbolic links on the way */
    WALK_FOLLOW_LAST = 4,  /* and one at the end */
    WALK_TO_DIRECTORY = 8, /* the last component is on the way too */
};

/* Where a path leads. An empty name stands for `directory` itself. */
struct place {
    struct node *directory;
    char name[NAME_MAX + 1];
};

/* What is left of a path: its own tail, under those of the links that it has led into. */
struct remainder {
    const char *tails[SYMLINKS_MAX + 1];
    size_t count;
};

static bool has_more(struct remainder *rest)
{
    for (; rest->count; rest->count--) {
        const char **tail = &rest->tails[rest->count - 1];
        *tail += strspn(*tail, "/");
        if (**tail)
            return true;
    }
    return false;
}

static struct error *take_component(struct remainder *rest, char name[static NAME_MAX + 1])
{
    const char **tail = &rest->tails[rest->count - 1];
    size_t length = strcspn(*tail, "/");
    if (length > NAME_MAX)
        return too_large("a name is longer than the limit of %d bytes", NAME_MAX);
    *(char *)mempcpy(name, *tail, length) = '\0';
    *tail += length;
    return NULL;
}

static struct error *descend(struct tree *tree, struct place *place, struct child *entry, int flags)
{
    struct node *node = entry ? entry->node : NULL;
    if (node_is(node, S_IFDIR)) {
        if (flags & WALK_CREATE)
            entry->layer = tree->layer;
    } else if (!(flags & WALK_CREATE) || (entry && entry->layer == tree->layer)) {
        return invalid_image("\"%s\" is not a directory", place->name);
    } else {
        TRY(new_node(tree, place->directory, &implied_directory, &node));
        TRY(set_entry(tree, place->directory, place->name, node));
    }
    place->directory = node;
    return NULL;
}

static struct error *walk(struct tree *tree, const char *path, int flags, struct place *place)
{
    struct remainder rest = {{path}, 1};
    *place = (struct place){tree->root};
    if (strlen(path) >= PATH_MAX)
        return too_large("a path is longer than the limit of %d bytes", PATH_MAX - 1);

    for (size_t links = 0; has_more(&rest); place->name[0] = '\0') {
        TRY(take_component(&rest, place->name));
        if (text_equal(place->name, ".."))
            place->directory = place->directory->parent;
        if (text_equal(place->name, "..") || text_equal(place->name, "."))
            continue;

        bool last = !has_more(&rest) && !(flags & WALK_TO_DIRECTORY);
        struct child *entry = find_entry(place->directory, place->name);
        if (entry && node_is(entry->node, S_IFLNK) &&
            flags & (last ? WALK_FOLLOW_LAST : WALK_FOLLOW)) {
            if (++links > SYMLINKS_MAX)
                return invalid_image("too many levels of symbolic links");
            rest.tails[rest.count++] = entry->node->target;
            if (entry->node->target[0] == '/')
                place->directory = tree->root;
        } else if (last) {
            break;
        } else {
            TRY(descend(tree, place, entry, flags));
        }
    }
    return NULL;
}

static struct node *node_at(const struct place *place)
{
    if (!place->name[0])
        return place->directory;
    struct child *entry = find_entry(place->directory, place->name);
    return entry ? entry->node : NULL;
}

static struct node *look_up(struct tree *tree, const char *path, int flags)
{
    struct place place;
    AUTO(error_free) struct error *error = walk(tree, path, flags, &place);
    return error ? NULL : node_at(&place);
}

struct node *tree_find(struct tree *tree, const char *path)
{
    return look_up(tree, path, WALK_FOLLOW | WALK_FOLLOW_LAST);
}

static struct error *put_at(struct tree *tree, const struct place *place, struct node *node)
{
    if (place->name[0])
        return set_entry(tree, place->directory, place->name, node);
    return node == place->directory ? NULL : invalid_image("only a directory can have that name");
}

struct error *tree_put(struct tree *tree, const char *path, const struct attributes *attributes,
                       struct node **node)
{
    struct place place;
    TRY(walk(tree, path, WALK_CREATE | WALK_FOLLOW, &place));
    *node = node_at(&place);
    if (node_is(*node, S_IFDIR) && S_ISDIR(attributes->mode))
        (*node)->attributes = *attributes;
    else
        TRY(new_node(tree, place.directory, attributes, node));
    return put_at(tree, &place, *node);
}

struct error *tree_link(struct tree *tree, const char *path, const char *existing)
{
    struct place place;
    struct node *node = look_up(tree, existing, WALK_FOLLOW);
    if (!node || node_is(node, S_IFDIR))
        return invalid_image("it is a hard link to \"%.200s\", which is %s", existing,
                             node ? "a directory" : "not in the image");
    TRY(walk(tree, path, WALK_CREATE | WALK_FOLLOW, &place));
    return put_at(tree, &place, node);
}

struct error *tree_make_directory(struct tree *tree, const char *path)
{
    struct place place;
    return walk(tree, path, WALK_CREATE | WALK_FOLLOW | WALK_TO_DIRECTORY, &place);
}

struct clearing {
    uint32_t layer;
    struct node *waiting;
};

static void clear_later(struct clearing *clearing, struct node *node)
{
    if (!node_is(node, S_IFDIR) || node->cleared_in == clearing->layer)
        return;
    node->cleared_in = clearing->layer;
    node->next_to_clear = clearing->waiting;
    clearing->waiting = node;
}

/* A hidden entry stays in its directory, without a node. */
static void hide_entry(struct clearing *clearing, struct child *entry)
{
    if (entry->layer == clearing->layer)
        clear_later(clearing, entry->node);
    else
        entry->node = NULL;
}

static void hide_visited(const void *slot, VISIT visit, void *clearing)
{
    if (visit == postorder || visit == leaf)
        hide_entry(clearing, *(struct child *const *)slot);
}

void tree_hide(struct tree *tree, const char *path, bool keep_top)
{
    struct place place;
    struct clearing clearing = {tree->layer};
    AUTO(error_free) struct error *nothing_there = walk(tree, path, 0, &place);
    if (nothing_there)
        return;
    struct child *entry = find_entry(place.directory, place.name);
    if (keep_top)
        clear_later(&clearing, node_at(&place));
    else if (entry)
        hide_entry(&clearing, entry);
    for (struct node *directory; (directory = clearing.waiting);) {
        clearing.waiting = directory->next_to_clear;
        twalk_r(directory->entries, hide_visited, &clearing);
    }
}

static void list_visited(const void *slot, VISIT visit, void *entries)
{
    const struct child *entry = *(struct child *const *)slot;
    if ((visit == postorder || visit == leaf) && entry->node)
        buffer_append(entries, &entry, sizeof entry);
}

struct error *tree_list(const struct node *directory, struct buffer *entries)
{
    entries->size = 0;
    twalk_r(directory->entries, list_visited, entries);
    return entries->failed ? error_no_memory() : NULL;
}
