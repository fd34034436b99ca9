#include "symbols/cxx_tree.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define MAX_PARTS 65536
/* libiberty prints nothing that is deeper. */
#define MAX_DEPTH 1024
#define MAX_CONVERSIONS 8
/* libiberty sets aside up to 64 bytes of stack for each pair of a template and a reference. */
#define MAX_PAIRS (CXX_TREE_PRINT_STACK / 2 / 64)

bool cxx_tree_can_parse(const char *name)
{
    /* The parser reads what follows a conversion operator twice, so each one doubles its work. */
    size_t conversions = 0;
    for (const char *at = name; (at = strstr(at, "cv")); at++)
        conversions += at[2] < 'a' && at[2] >= 'A';
    return conversions <= MAX_CONVERSIONS;
}

static __attribute__((noinline, no_sanitize_address)) void fill_stack(uint8_t value)
{
    volatile uint8_t bytes[512];
    for (size_t i = 0; i < sizeof(bytes); i++)
        bytes[i] = value;
}

/*
 * A dependent name, such as `T::value`, has had two manglings. cplus_demangle_v3_components chooses
 * between them by a local variable that it never sets, and takes 0 for the older one. So the stack
 * is filled first, and each is tried, as libiberty's other entry points do.
 */
void cxx_tree_init(struct cxx_tree *tree, const char *name)
{
    *tree = (struct cxx_tree){0};
    cplus_demangle_fill_name(&tree->ellipsis, "...", 3);
    fill_stack(1);
    tree->root = cplus_demangle_v3_components(name, 0, &tree->memory);
    if (!tree->root) {
        fill_stack(0);
        tree->root = cplus_demangle_v3_components(name, 0, &tree->memory);
    }
    /* libiberty makes room for two parts to each byte. */
    tree->size = tree->root ? 2 * strlen(name) * sizeof(*tree->root) : 0;
}

void cxx_tree_deinit(struct cxx_tree *tree)
{
    free(tree->memory);
}

/* A leaf of a kind that is newer than this code holds no pointer to another part. */
static bool is_part(const struct cxx_tree *tree, const struct demangle_component *part)
{
    return (uintptr_t)part - (uintptr_t)tree->memory < tree->size;
}

struct weight {
    size_t parts;
    size_t templates;
    size_t references; /* to a template's parameters */
};

/* Counts a shared part each time that it is reached, as libiberty's searches do. */
static bool weigh(const struct cxx_tree *tree, const struct demangle_component *part,
                  unsigned depth, struct weight *weight)
{
    if (!is_part(tree, part))
        return true;
    if (++weight->parts > MAX_PARTS || depth > MAX_DEPTH)
        return false;
    switch (part->type) {
    case DEMANGLE_COMPONENT_NAME:
    case DEMANGLE_COMPONENT_TEMPLATE_PARAM:
    case DEMANGLE_COMPONENT_FUNCTION_PARAM:
    case DEMANGLE_COMPONENT_SUB_STD:
    case DEMANGLE_COMPONENT_BUILTIN_TYPE:
    case DEMANGLE_COMPONENT_EXTENDED_BUILTIN_TYPE:
    case DEMANGLE_COMPONENT_FIXED_TYPE:
    case DEMANGLE_COMPONENT_OPERATOR:
    case DEMANGLE_COMPONENT_CHARACTER:
    case DEMANGLE_COMPONENT_NUMBER:
    case DEMANGLE_COMPONENT_UNNAMED_TYPE:
        return true;
    case DEMANGLE_COMPONENT_CTOR:
    case DEMANGLE_COMPONENT_DTOR:
    case DEMANGLE_COMPONENT_EXTENDED_OPERATOR:
        return weigh(tree, part->u.s_ctor.name, depth + 1, weight);
    case DEMANGLE_COMPONENT_LAMBDA:
    case DEMANGLE_COMPONENT_DEFAULT_ARG:
        return weigh(tree, part->u.s_unary_num.sub, depth + 1, weight);
    case DEMANGLE_COMPONENT_TEMPLATE:
        weight->templates++;
        break;
    case DEMANGLE_COMPONENT_REFERENCE:
    case DEMANGLE_COMPONENT_RVALUE_REFERENCE:
        weight->references += is_part(tree, part->u.s_binary.left) &&
                              part->u.s_binary.left->type == DEMANGLE_COMPONENT_TEMPLATE_PARAM;
        break;
    default:
        break;
    }
    return weigh(tree, part->u.s_binary.left, depth + 1, weight) &&
           weigh(tree, part->u.s_binary.right, depth + 1, weight);
}

bool cxx_tree_is_cheap(const struct cxx_tree *tree)
{
    struct weight weight = {0};
    return tree->root && weigh(tree, tree->root, 0, &weight) &&
           weight.templates * weight.references <= MAX_PAIRS;
}

static void prune(struct cxx_tree *tree, struct demangle_component **place, unsigned *steps)
{
    struct demangle_component *part = *place;
    if (!is_part(tree, part) || ++*steps > MAX_DEPTH)
        return;
    switch (part->type) {
    case DEMANGLE_COMPONENT_LAMBDA:
        if (is_part(tree, part->u.s_unary_num.sub) && part->u.s_unary_num.sub->u.s_binary.left)
            part->u.s_unary_num.sub = &tree->ellipsis;
        break;
    case DEMANGLE_COMPONENT_TEMPLATE:
        part->u.s_binary.right = &tree->ellipsis;
        prune(tree, &part->u.s_binary.left, steps);
        break;
    /* A function around a local name loses its parameters, and the qualifiers that follow them. */
    case DEMANGLE_COMPONENT_TYPED_NAME:
    case DEMANGLE_COMPONENT_CONST_THIS:
    case DEMANGLE_COMPONENT_VOLATILE_THIS:
    case DEMANGLE_COMPONENT_REFERENCE_THIS:
    case DEMANGLE_COMPONENT_RVALUE_REFERENCE_THIS:
        *place = part->u.s_binary.left;
        prune(tree, place, steps);
        break;
    case DEMANGLE_COMPONENT_QUAL_NAME:
    case DEMANGLE_COMPONENT_LOCAL_NAME:
    case DEMANGLE_COMPONENT_TAGGED_NAME:
    case DEMANGLE_COMPONENT_THUNK:
    case DEMANGLE_COMPONENT_VIRTUAL_THUNK:
    case DEMANGLE_COMPONENT_COVARIANT_THUNK:
        prune(tree, &part->u.s_binary.left, steps);
        prune(tree, &part->u.s_binary.right, steps);
        break;
    default:
        break;
    }
}

void cxx_tree_prune(struct cxx_tree *tree)
{
    unsigned steps = 0;
    prune(tree, &tree->root, &steps);
}
