/* PHP's engine, built in played memory for the unit test and the fuzz target. One at a time. */
#pragma once

#include <string.h>

#include "runtimes/php/php.h"
#include "support/played_runtime.h"

#define ENGINE_SP 0x7ffe00000000ull
#define ENGINE_OPS 8
#define ENGINE_FUNCTION_SIZE 256

extern const struct runtime php_runtime;

static const char *const engine_builds[] = {"API20190902,NTS", "API20200930,NTS", "API20210902,NTS",
                                            "API20220829,NTS", "API20230831,NTS", "API20240924,NTS",
                                            "API20250925,NTS"};

static struct {
    struct php_facts facts;
    struct rs_thread thread;
    uint64_t leaf;
} engine;

static inline void engine_reset(size_t version)
{
    played_reset();
    memset(&engine, 0, sizeof(engine));
    struct error problem;
    if (php_choose_layout(engine_builds[version], "php", &engine.facts.layout, &problem))
        abort();
    engine.facts.layout.globals = played_allocate(2048);
    played_store(engine.facts.layout.globals + RS_PHP_GLOBALS_BAILOUT, ENGINE_SP + 4096, 8);
    engine.thread.image = 1;
    engine.thread.thread_pointer = 0x7e0000000000;
    engine.thread.registers.value[RS_REG_SP] = ENGINE_SP;
}

/* It has no hash yet, as a method's name has not. NULL gives 0. */
static inline uint64_t engine_string(const char *text)
{
    if (!text)
        return 0;
    uint64_t string = played_allocate(RS_PHP_STRING_TEXT + strlen(text) + 8);
    played_store(string + RS_PHP_STRING_TYPE, 0x16, 4);
    played_store(string + RS_PHP_STRING_LENGTH, strlen(text), 8);
    memcpy(played_at(string + RS_PHP_STRING_TEXT), text, strlen(text));
    return string;
}

static inline uint64_t engine_word(uint64_t address)
{
    uint64_t word;
    memcpy(&word, played_at(address), sizeof(word));
    return word;
}

static inline uint64_t engine_op(uint64_t function, unsigned number)
{
    return engine_word(function + engine.facts.layout.function_ops) +
           (uint64_t)number * RS_PHP_OP_SIZE;
}

/* In a.php from line 10, with an instruction on each line. Without a name, it is a file's code. */
static inline uint64_t engine_function(enum rs_php_code code, const char *class, const char *name)
{
    const struct rs_php *php = &engine.facts.layout;
    uint64_t function = played_allocate(ENGINE_FUNCTION_SIZE);
    uint64_t scope = class ? played_allocate(16) : 0;
    if (class)
        played_store(scope + RS_PHP_CLASS_NAME, engine_string(class), 8);
    played_store(function, code, 1);
    played_store(function + RS_PHP_FUNCTION_NAME, engine_string(name), 8);
    played_store(function + RS_PHP_FUNCTION_CLASS, scope, 8);
    if (code == RS_PHP_INTERNAL)
        return function;
    played_store(function + php->function_file, engine_string("a.php"), 8);
    played_store(function + php->function_first_line, 10, 4);
    played_store(function + php->function_op_count, ENGINE_OPS, 4);
    played_store(function + php->function_ops, played_allocate(ENGINE_OPS * 32ul), 8);
    for (unsigned i = 0; i < ENGINE_OPS; i++)
        played_store(engine_op(function, i) + RS_PHP_OP_LINE, 10 + i, 4);
    return function;
}

static inline void engine_fill_frame(uint64_t frame, uint64_t function, uint32_t flags)
{
    bool has_ops = function && *(uint8_t *)played_at(function) != RS_PHP_INTERNAL;
    played_store(frame + RS_PHP_FRAME_OP, has_ops ? engine_op(function, 2) : 0, 8);
    played_store(frame + RS_PHP_FRAME_FUNCTION, function, 8);
    played_store(frame + RS_PHP_FRAME_FLAGS, flags, 4);
}

static inline uint64_t engine_enter(uint64_t frame)
{
    const struct rs_php *php = &engine.facts.layout;
    played_store(frame + RS_PHP_FRAME_PREVIOUS, engine.leaf, 8);
    played_store(php->globals + php->globals_frame, frame, 8);
    engine.leaf = frame;
    return frame;
}

/* The frame is at line 12. */
static inline uint64_t engine_push(uint64_t function, uint32_t flags)
{
    uint64_t frame = played_allocate(80);
    engine_fill_frame(frame, function, flags);
    return engine_enter(frame);
}

static inline uint64_t engine_call(const char *class, const char *name, uint32_t flags)
{
    return engine_push(engine_function(RS_PHP_USER, class, name), flags);
}

/* Each generator but the last waits for the next, at line 11 and with its frame at line 12. */
static inline void engine_delegate(const char *const *names, size_t count)
{
    const struct rs_php *php = &engine.facts.layout;
    uint64_t generator = played_allocate(320);
    played_store(generator + php->generator_placeholder + RS_PHP_FRAME_THIS, generator, 8);
    engine_enter(generator + php->generator_placeholder);
    for (size_t i = 0; i < count; i++) {
        uint64_t function = engine_function(RS_PHP_USER, NULL, names[i]);
        uint64_t frame = played_allocate(80);
        engine_fill_frame(frame, function, RS_PHP_CALL_TOP);
        played_store(generator + php->generator_frame, frame, 8);
        if (i + 1 == count) {
            engine_enter(frame);
            return;
        }
        played_store(engine_op(function, 1) + RS_PHP_OP_CODE, RS_PHP_YIELD_FROM, 1);
        played_store(generator + php->generator_parent, played_allocate(320), 8);
        generator = engine_word(generator + php->generator_parent);
    }
}

#define ENGINE_SCENE                                                                         \
    "|inner a.php:12;middle a.php:11;outer a.php:11;|App\\Shop::{closure} a.php:12;"         \
    "|Fiber::start [php]:0;{eval} a.php:12;array_map [php]:0;App\\Shop::check_out a.php:12;" \
    "{main} a.php:12;"

/* A frame of each kind. */
static inline void engine_build_scene(size_t version)
{
    engine_reset(version);
    engine_call(NULL, NULL, RS_PHP_CALL_TOP);
    engine_call("App\\Shop", "check_out", 0);
    engine_push(engine_function(RS_PHP_INTERNAL, NULL, "array_map"), 0);
    engine_push(0, 0);
    engine_push(engine_function(RS_PHP_EVAL, "App\\Shop", NULL), RS_PHP_CALL_TOP);
    engine_push(engine_function(RS_PHP_INTERNAL, "Fiber", "start"), 0);
    engine_push(engine_function(RS_PHP_INTERNAL, NULL, NULL), 0);
    engine_call("App\\Shop", "App\\{closure}", RS_PHP_CALL_TOP);
    engine_delegate((const char *const[]){"outer", "middle", "inner"}, 3);
}

static inline struct played_stack engine_walk(void)
{
    return played_walk(&php_runtime, &engine.facts, &engine.thread);
}
