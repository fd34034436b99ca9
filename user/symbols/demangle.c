/*
 * Both manglings can refer back to earlier parts of a name, so a few hundred bytes can stand for
 * more than any machine could print, and libiberty has no limit on its work. Work that prints is
 * stopped from the callback. Names that would keep it busy in silence are never handed to it.
 */
#include "symbols/demangle.h"

#include <ctype.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <string.h>

#include "base/array.h"
#include "base/cleanup.h"
#include "symbols/cxx_tree.h"

/* libiberty's own printing takes no longer C++ name, for the sake of its stack. */
#define MAX_SHORT_LENGTH (DEMANGLE_RECURSION_LIMIT / 2)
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

enum outcome {
    FAILED, /* and nothing was appended */
    WHOLE,
    CUT,
};

static int run_rust(const void *name, struct printing *printing)
{
    return rust_demangle_callback(name, 0, put_piece, printing);
}

static int run_cxx(const void *name, struct printing *printing)
{
    return cplus_demangle_v3_callback(name, 0, put_piece, printing);
}

static int run_cxx_tree(const void *tree, struct printing *printing)
{
    return cplus_demangle_print_callback(0, ((const struct cxx_tree *)tree)->root, put_piece,
                                         printing);
}

static enum outcome print(int (*run)(const void *, struct printing *), const void *input,
                          struct buffer *out)
{
    const size_t start = out->size;
    struct printing printing = {.out = out, .room = DEMANGLE_MAX_SHOWN};
    if (setjmp(printing.full))
        return CUT;
    if (run(input, &printing))
        return WHOLE;
    out->size = start;
    return FAILED;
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
    return strcmp(trial, name) == 0 || print(run_rust, trial, &unused) != FAILED;
}

static bool print_rust(const char *name, struct buffer *out)
{
    return is_cheap_rust(name) && print(run_rust, name, out) != FAILED;
}

/* Appends nothing unless it is the whole name. */
static bool print_whole(int (*run)(const void *, struct printing *), const void *input,
                        struct buffer *out)
{
    const size_t start = out->size;
    if (print(run, input, out) == WHOLE)
        return true;
    out->size = start;
    return false;
}

static bool print_short_cxx(const char *name, struct buffer *out)
{
    /* Before libiberty prints a parameter pack, it searches the whole pattern. */
    if (strstr(name, "Dp") || strstr(name, "sp") || strstr(name, "sZ")) {
        CLEANUP(cxx_tree_deinit) struct cxx_tree tree;
        cxx_tree_init(&tree, name);
        if (!cxx_tree_is_cheap(&tree))
            return false;
    }
    return print_whole(run_cxx, name, out);
}

struct long_name {
    const char *name;
    struct buffer *out;
    bool is_printed;
};

static void *print_tree(void *argument)
{
    struct long_name *job = argument;
    CLEANUP(cxx_tree_deinit) struct cxx_tree tree;
    cxx_tree_init(&tree, job->name);
    job->is_printed = cxx_tree_is_cheap(&tree) && print_whole(run_cxx_tree, &tree, job->out);
    if (job->is_printed)
        return NULL;
    cxx_tree_prune(&tree);
    job->is_printed = cxx_tree_is_cheap(&tree) && print(run_cxx_tree, &tree, job->out) != FAILED;
    return NULL;
}

/* The caller's stack may be too small for the name, so a thread with a larger one does the work. */
static bool print_long_cxx(const char *name, struct buffer *out)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes,
                              CXX_TREE_PRINT_STACK + DEMANGLE_MAX_LENGTH * CXX_TREE_STACK_PER_BYTE);
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    struct long_name job = {.name = name, .out = out};
    pthread_t thread;
    int status = pthread_create(&thread, &attributes, print_tree, &job);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    if (status == 0)
        pthread_join(thread, NULL);
    return job.is_printed;
}

/* For a name that cannot be parsed, as when it was cut: what comes before its first arguments. */
static bool print_cxx_start(const char *name, struct buffer *out)
{
    const char *at = name + 2;
    bool is_nested = *at == 'N';
    at += is_nested ? 1 + strspn(at + 1, "rVKRO") : 0;
    at += strncmp(at, "St", 2) == 0 ? 2 : 0;
    const char *first = at;
    while (isdigit((unsigned char)*at)) {
        char *text;
        size_t length = strtoul(at, &text, 10);
        if (length > MAX_SHORT_LENGTH || strnlen(text, length) < length)
            return false;
        at = text + length;
    }
    if (at == first || *at != 'I' || at - name > MAX_SHORT_LENGTH)
        return false;
    CLEANUP(buffer_deinit) struct buffer start = {0};
    buffer_printf(&start, "%.*sI3...E%s", (int)(at - name), name, is_nested ? "E" : "");
    return print_whole(run_cxx, buffer_text(&start), out);
}

static bool print_cxx(const char *name, struct buffer *out)
{
    bool is_short = strlen(name) <= MAX_SHORT_LENGTH;
    bool can_parse = cxx_tree_can_parse(name);
    if (can_parse && is_short && print_short_cxx(name, out))
        return true;
    if (name[1] != 'Z')
        return false;
    if (can_parse && print_long_cxx(name, out))
        return true;
    return !is_short && print_cxx_start(name, out);
}

/* A copy of as much as is worth reading; NULL if it cannot be a mangled name. */
static char *copy_mangled(const char *name)
{
    return name[0] == '_' ? strndup(name, DEMANGLE_MAX_LENGTH) : NULL;
}

bool demangle_is_rust(const char *name)
{
    AUTO_FREE char *mangled = copy_mangled(name);
    CLEANUP(buffer_deinit) struct buffer unused = {0};
    return mangled && print_rust(mangled, &unused);
}

void demangle_put(const char *name, struct buffer *out)
{
    AUTO_FREE char *mangled = copy_mangled(name);
    /* Rust first: its older names are also valid C++ ones. */
    if (mangled && (print_rust(mangled, out) || print_cxx(mangled, out)))
        return;
    buffer_put(out, name, strnlen(name, DEMANGLE_MAX_SHOWN));
}
