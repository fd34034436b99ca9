/*
 * Both manglings can refer back to earlier parts of a name, so a few hundred bytes can stand for
 * more than any machine could print, and libiberty has no limit on its work. Work that prints is
 * stopped from the callback. Names that would keep it busy in silence are never handed to it.
 */
#include "symbols/demangle.h"

#include <libiberty/demangle.h>
#include <setjmp.h>
#include <string.h>

#include "base/array.h"
#include "base/cleanup.h"

#define MAX_PARTS 65536
#define MAX_CONVERSIONS 8
#define MAX_LIFETIME_DIGITS 2
#define BASE_62 "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

struct printing {
    struct buffer *out;
    size_t room;
    jmp_buf full;
};

static void put_piece(const char *piece, size_t size, void *context)
{
    struct printing *printing = context;
    size_t taken = MIN(size, printing->room);
    buffer_put(printing->out, piece, taken);
    printing->room -= taken;
    if (taken == size)
        return;
    /* The only heap memory that a jump could leak holds a decoded Rust name that is not ASCII. */
    for (size_t i = 0; i < size; i++)
        if (piece[i] & 0x80)
            return;
    longjmp(printing->full, 1);
}

static bool print(int (*demangler)(const char *, int, demangle_callbackref, void *),
                  const char *name, struct buffer *out)
{
    const size_t start = out->size;
    struct printing printing = {.out = out, .room = DEMANGLE_MAX_LENGTH};
    if (setjmp(printing.full))
        return true;
    if (demangler(name, 0, put_piece, &printing))
        return true;
    out->size = start;
    return false;
}

/*
 * A binder, G after F or D, gives a number of lifetimes, which are counted out one by one. The same
 * letters occur in hashes and identifiers. A trial with another letter tells which: it fails only
 * at a binder.
 */
static bool is_cheap_rust(const char *name)
{
    if (name[1] != 'R')
        return true;
    AUTO_FREE char *trial = strdup(name);
    if (!trial)
        return false;
    for (char *at = trial; (at = strchr(at + 1, 'G'));)
        if ((at[-1] == 'F' || at[-1] == 'D') && strspn(at + 1, BASE_62) > MAX_LIFETIME_DIGITS)
            *at = 'J';
    CLEANUP(buffer_deinit) struct buffer unused = {0};
    return strcmp(trial, name) == 0 || print(rust_demangle_callback, trial, &unused);
}

struct parts {
    uintptr_t start;
    size_t size;
    size_t left;
};

/* Counts a shared part each time that it is reached, as libiberty's searches do. */
static bool has_few_parts(const struct demangle_component *part, struct parts *parts)
{
    /* A leaf of a kind that is newer than this code holds no pointer to another part. */
    if ((uintptr_t)part - parts->start >= parts->size)
        return true;
    if (parts->left == 0)
        return false;
    parts->left--;
    switch (part->type) {
    case DEMANGLE_COMPONENT_NAME:
    case DEMANGLE_COMPONENT_TEMPLATE_PARAM:
    case DEMANGLE_COMPONENT_FUNCTION_PARAM:
    case DEMANGLE_COMPONENT_SUB_STD:
    case DEMANGLE_COMPONENT_BUILTIN_TYPE:
    case DEMANGLE_COMPONENT_FIXED_TYPE:
    case DEMANGLE_COMPONENT_OPERATOR:
    case DEMANGLE_COMPONENT_CHARACTER:
    case DEMANGLE_COMPONENT_NUMBER:
    case DEMANGLE_COMPONENT_UNNAMED_TYPE:
        return true;
    case DEMANGLE_COMPONENT_CTOR:
    case DEMANGLE_COMPONENT_DTOR:
    case DEMANGLE_COMPONENT_EXTENDED_OPERATOR:
        return has_few_parts(part->u.s_ctor.name, parts);
    case DEMANGLE_COMPONENT_LAMBDA:
    case DEMANGLE_COMPONENT_DEFAULT_ARG:
        return has_few_parts(part->u.s_unary_num.sub, parts);
    default:
        return has_few_parts(part->u.s_binary.left, parts) &&
               has_few_parts(part->u.s_binary.right, parts);
    }
}

static bool is_cheap_cxx(const char *name)
{
    /* The parser reads what follows a conversion operator twice, so each one doubles its work. */
    size_t conversions = 0;
    for (const char *at = name; (at = strstr(at + 1, "cv"));)
        conversions += at[2] < 'a' && at[2] >= 'A';
    /* libiberty takes no longer name either, for the sake of its stack. */
    size_t most_parts = 2 * strlen(name);
    if (conversions > MAX_CONVERSIONS || most_parts > DEMANGLE_RECURSION_LIMIT)
        return false;

    /* Before it prints a parameter pack, it searches the whole pattern. */
    if (!strstr(name, "Dp") && !strstr(name, "sp") && !strstr(name, "sZ"))
        return true;
    AUTO_FREE void *memory = NULL;
    const struct demangle_component *root = cplus_demangle_v3_components(name, 0, &memory);
    struct parts parts = {(uintptr_t)memory, most_parts * sizeof(*root), MAX_PARTS};
    return root && has_few_parts(root, &parts);
}

static bool print_rust(const char *name, struct buffer *out)
{
    return name[0] == '_' && is_cheap_rust(name) && print(rust_demangle_callback, name, out);
}

bool demangle_is_rust(const char *name)
{
    CLEANUP(buffer_deinit) struct buffer unused = {0};
    return print_rust(name, &unused);
}

void demangle_put(const char *name, struct buffer *out)
{
    /* Rust first: its older names are also valid C++ ones. */
    bool demangled = print_rust(name, out) || (name[0] == '_' && is_cheap_cxx(name) &&
                                               print(cplus_demangle_v3_callback, name, out));
    if (!demangled)
        buffer_put_text(out, name);
}
