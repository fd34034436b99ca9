/* Builds a Perl interpreter in played memory, in the shape of each release and build. */
#pragma once

#include <string.h>

#include "abi/runtimes/perl/state.h"
#include "runtimes/perl/perl.h"
#include "support/played_runtime.h"

#define BUILT_MAX_CONTEXTS 4096
#define BUILT_KEY 3
#define BUILT_STACK_SIZE 4096
#define BUILT_THREAD_SIZE 4096

enum build_option {
    BUILD_THREADS,
    BUILD_MULTIPLICITY,
    BUILD_GLOBALS,
    BUILD_GLOBALS_IN_SLOTS,
    BUILD_OPTIONS,
};

/* Each option of each release. */
#define BUILDS (10 * BUILD_OPTIONS)

static struct {
    struct perl_facts facts;
    struct rs_thread thread;
    uint64_t interpreter;
    /* Where the interpreter's variables are. */
    uint64_t op;
    uint64_t statement;
    uint64_t stackinfo;
    uint64_t catcher;
    uint32_t sequence;
} built;

static inline uint64_t built_word(uint64_t address)
{
    uint64_t word;
    memcpy(&word, played_at(address), sizeof(word));
    return word;
}

static inline uint64_t build_pointer(uint64_t value)
{
    uint64_t pointer = played_allocate(8);
    played_store(pointer, value, 8);
    return pointer;
}

/* The hash of Perl's own keys covers the text too. */
static inline uint64_t build_key(const char *text, bool is_utf8)
{
    size_t size = strlen(text);
    uint64_t key = played_allocate(8 + size + 2);
    played_store(key, hash_mix((uint8_t)text[0], size), 4);
    played_store(key + 4, size, 4);
    memcpy(played_at(key + 8), text, size);
    played_store(key + 8 + size + 1, is_utf8, 1);
    return key;
}

static inline uint64_t build_value(uint32_t flags, size_t body_size)
{
    uint64_t value = played_allocate(PERL_SV_SIZE);
    played_store(value, played_allocate(body_size), 8);
    played_store(value + PERL_SV_FLAGS, flags, 4);
    return value;
}

static inline uint64_t build_stash(const char *name, bool has_aliases)
{
    uint64_t stash = build_value(PERL_SV_HASH | PERL_SV_HAS_AUX, 96);
    uint64_t buckets = played_allocate(8 * 8 + 64);
    played_store(stash + PERL_SV_BUCKETS, buckets, 8);
    played_store(built_word(stash) + PERL_HASH_MAX, 7, 8);
    uint64_t aux = built.facts.layout.stash_name_in_body ? built_word(stash) + 32 : buckets + 64;
    uint64_t key = build_key(name, false);
    played_store(aux, has_aliases ? build_pointer(key) : key, 8);
    played_store(aux + PERL_AUX_NAME_COUNT, has_aliases ? -2u : 0, 4);
    return stash;
}

static inline uint64_t build_glob(uint64_t stash, uint64_t key)
{
    uint64_t glob = build_value(PERL_SV_GLOB, 64);
    played_store(built_word(glob) + PERL_GLOB_NAME, key, 8);
    played_store(built_word(glob) + built.facts.layout.glob_stash, stash, 8);
    return glob;
}

static inline uint64_t build_statement(const char *path, uint32_t line)
{
    uint64_t statement = played_allocate(96);
    char glob_name[1024] = "_<";
    strncat(glob_name, path, sizeof(glob_name) - 3);
    played_store(statement + PERL_OP_TYPE, 0x4200u | built.facts.layout.statement_op, 2);
    played_store(statement + PERL_STATEMENT_LINE, line, 4);
    played_store(statement + PERL_STATEMENT_FILE,
                 built.facts.layout.thread_key ? played_text(path)
                                               : build_glob(0, build_key(glob_name, false)),
                 8);
    played_store(statement + PERL_STATEMENT_SEQUENCE, ++built.sequence, 4);
    return statement;
}

/* Its first statement is in "first.pm". */
static inline uint64_t build_sub(uint64_t stash, uint64_t key, uint32_t flags)
{
    uint64_t sub = build_value(PERL_SV_SUB, 112);
    uint64_t body = built_word(sub);
    bool has_glob = !(flags & PERL_SUB_HAS_NO_GLOB);
    played_store(body + PERL_SUB_STASH, has_glob ? build_stash("Elsewhere", false) : stash, 8);
    played_store(body + PERL_SUB_START, build_statement("first.pm", 1), 8);
    played_store(body + PERL_SUB_NAME, has_glob ? build_glob(stash, key) : key, 8);
    played_store(body + PERL_SUB_FLAGS, flags, 4);
    return sub;
}

static inline uint64_t build_plain_sub(const char *name)
{
    return build_sub(build_stash("Shop", false), build_key(name, false), 0);
}

static inline void built_go_to(const char *path, uint32_t line)
{
    played_store(built.statement, build_statement(path, line), 8);
}

static inline void built_push_stackinfo(size_t contexts)
{
    uint64_t stackinfo = played_allocate(64);
    played_store(stackinfo + PERL_STACKINFO_CONTEXTS,
                 played_allocate(contexts * built.facts.layout.context_words * 8), 8);
    played_store(stackinfo + PERL_STACKINFO_PREVIOUS, built_word(built.stackinfo), 8);
    played_store(stackinfo + PERL_STACKINFO_TOP, -1u, 4);
    played_store(stackinfo + PERL_STACKINFO_MAX, contexts - 1, 4);
    played_store(built.stackinfo, stackinfo, 8);
}

/* Returns the context. */
static inline uint64_t built_push(uint8_t type, uint64_t sub, uint64_t return_op)
{
    const struct rs_perl *layout = &built.facts.layout;
    uint64_t stackinfo = built_word(built.stackinfo);
    uint32_t top = (uint32_t)built_word(stackinfo + PERL_STACKINFO_TOP) + 1;
    played_store(stackinfo + PERL_STACKINFO_TOP, top, 4);
    uint64_t context =
        built_word(stackinfo + PERL_STACKINFO_CONTEXTS) + 8ull * top * layout->context_words;
    played_store(context, type, 1);
    played_store(context + 8ull * PERL_CONTEXT_CALLER_WORD, built_word(built.statement), 8);
    played_store(context + 8ull * PERL_CONTEXT_RETURN_WORD, return_op, 8);
    played_store(context + 8ull * layout->context_sub_word, sub, 8);
    return context;
}

/* The sub is called by an op, and reaches this line of "shop.pm". */
static inline uint64_t built_call(uint64_t sub, uint32_t line)
{
    uint64_t context = built_push(PERL_CONTEXT_SUB | 0x20, sub, PLAYED_BASE);
    built_go_to("shop.pm", line);
    return context;
}

static inline void place_variable(uint64_t *address, __u64 *place, enum build_option option)
{
    if (option <= BUILD_MULTIPLICITY) {
        *address = built.interpreter + *place;
        return;
    }
    *address = *place = played_allocate(8);
    if (option == BUILD_GLOBALS_IN_SLOTS)
        *place = build_pointer(*address) | RS_VARIABLE_IN_SLOT;
}

/* The first interpreter, on the played thread, in no context. */
static inline void build_interpreter(size_t build, size_t contexts)
{
    enum build_option option = build % BUILD_OPTIONS;
    struct rs_perl *layout = &built.facts.layout;
    played_reset();
    memset(&built, 0, sizeof(built));
    perl_layout_of_version(26 + 2 * (unsigned)(build / BUILD_OPTIONS), layout);
    uint64_t stack = played_allocate(BUILT_STACK_SIZE + BUILT_THREAD_SIZE);
    built.thread = (struct rs_thread){.image = 1, .thread_pointer = stack + BUILT_STACK_SIZE};
    built.thread.registers.value[RS_REG_SP] = stack + 64;
    built.interpreter = played_allocate(1024);
    if (option <= BUILD_MULTIPLICITY)
        layout->first_interpreter = build_pointer(built.interpreter);
    if (option == BUILD_THREADS)
        layout->thread_key = build_pointer(BUILT_KEY);
    place_variable(&built.op, &layout->op, option);
    place_variable(&built.statement, &layout->statement, option);
    place_variable(&built.stackinfo, &layout->stackinfo, option);
    place_variable(&built.catcher, &layout->catcher, option);
    played_store(built.catcher, stack + 128, 8);
    played_store(stack + 128, built.catcher + 8, 8);
    built_push_stackinfo(contexts);
}

static inline void build_main_program(size_t build, size_t contexts)
{
    build_interpreter(build, contexts);
    built_push(PERL_CONTEXT_BLOCK, 0, 0);
    built_go_to("main.pl", 9);
}

#define BUILT_SCENE                                                                              \
    "|Old::Caf\xc3\xa9 shop.pm:7;|<regex> shop.pm:6;|hidden shop.pm:6;<sort> shop.pm:5;"         \
    "|Bare::\xe8\xa8\x88 shop.pm:5;<eval> (eval 1):1;<require> Shop.pm:4;Shop::serve shop.pm:3;" \
    "<main> main.pl:9;"

/* One frame of most kinds. */
static inline void build_scene(size_t build)
{
    build_main_program(build, 16);
    built_call(build_plain_sub("serve"), 3);
    for (uint8_t loop = 4; loop <= 8; loop++)
        built_push(loop, 0, 0);
    built_push(PERL_CONTEXT_EVAL, 0, PLAYED_BASE);
    built_go_to("Shop.pm", 4);
    built_push(PERL_CONTEXT_EVAL | 0x40, 0, 0); /* a block */
    built_push(PERL_CONTEXT_EVAL | PERL_CONTEXT_IS_STRING, 0, PLAYED_BASE);
    built_go_to("(eval 1)", 1);
    built_call(build_sub(build_stash("Bare", false), build_key("\xe8\xa8\x88", true),
                         PERL_SUB_HAS_NO_GLOB),
               5);
    built_push_stackinfo(4);
    built_push(PERL_CONTEXT_SORT, 0, 0);
    built_push(PERL_CONTEXT_SUB,
               build_sub(0, build_key("hidden", false), PERL_SUB_HAS_NO_GLOB | PERL_SUB_IS_LEXICAL),
               0);
    built_go_to("shop.pm", 6);
    built_push_stackinfo(4);
    built_push(PERL_CONTEXT_SUB | PERL_CONTEXT_IS_MULTICALL | PERL_CONTEXT_IS_REGEX, 0, 0);
    built_push_stackinfo(4);
    built_push_stackinfo(4);
    built_push(PERL_CONTEXT_SUB,
               build_sub(build_stash("Old", true), build_key("Caf\xe9", false), 0), 0);
    built_go_to("shop.pm", 7);
}

static inline struct played_stack built_walk(void)
{
    return played_walk(&perl_runtime, &built.facts, &built.thread);
}
