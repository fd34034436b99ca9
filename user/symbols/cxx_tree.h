/*
 * A C++ name as libiberty parses it, so that it can be weighed, and made lighter, before it is
 * printed. Private to symbols. One thread at a time.
 */
#pragma once

#include <libiberty/demangle.h>
#include <stdbool.h>
#include <stddef.h>

/* Parsing recurses as deeply as a name nests, at up to this much stack for each of its bytes. */
#define CXX_TREE_STACK_PER_BYTE 256
/* Printing a tree that is cheap takes less stack than this. */
#define CXX_TREE_PRINT_STACK (4u << 20)

struct cxx_tree {
    struct demangle_component *root; /* NULL if the name could not be parsed */
    void *memory;
    size_t size;
    struct demangle_component ellipsis;
};

/* Whether libiberty would parse the name in good time. */
bool cxx_tree_can_parse(const char *name);

/* The name is borrowed, and must be one that it can parse. */
void cxx_tree_init(struct cxx_tree *tree, const char *name);
void cxx_tree_deinit(struct cxx_tree *tree);

/* Whether it has a root, and printing would take little stack, and little time between outputs. */
bool cxx_tree_is_cheap(const struct cxx_tree *tree);
/* Puts `...` for the arguments of the templates and lambdas that the name is made of. */
void cxx_tree_prune(struct cxx_tree *tree);
