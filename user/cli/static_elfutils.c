/*
 * The rotations of elfutils 0.192, which Debian 13 has, call these functions but do not hold them.
 * Each acts on a structure that starts with the root of a <search.h> tree. They take no lock, since
 * no handle of libelf or libdw is used by two threads at once.
 *
 * The file is in cli/ because those objects are always linked: the linker would pass over a member
 * of our own rotation before it met the libraries that need it.
 */
#include <elfutils/version.h>

#if defined(RINGSIDE_STATIC) && _ELFUTILS_VERSION == 192
#include <search.h>
#include <stddef.h>

typedef int comparison(const void *, const void *);
typedef void destructor(void *);

/* Weak, so that a build of elfutils that has the functions keeps its own. */
#define FALLBACK(declaration) \
    declaration;              \
    __attribute__((weak)) declaration

FALLBACK(void eu_search_tree_init(void **root))
{
    *root = NULL;
}

FALLBACK(void *eu_tsearch(const void *key, void **root, comparison *compare))
{
    return tsearch(key, root, compare);
}

FALLBACK(void *eu_tfind(const void *key, void **root, comparison *compare))
{
    return tfind(key, root, compare);
}

FALLBACK(void *eu_tdelete(const void *key, void **root, comparison *compare))
{
    return tdelete(key, root, compare);
}

FALLBACK(void eu_tdestroy(void **root, destructor *destroy))
{
    tdestroy(*root, destroy);
    *root = NULL;
}

FALLBACK(void eu_search_tree_fini(void **root, destructor *destroy))
{
    eu_tdestroy(root, destroy);
}
#endif
