/*
 * Plays the JVM's table on what image.h has built, as the recorder does for a copy of a stack. What
 * it learns lasts from player_begin to player_end. One thread.
 */
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include "base/cleanup.h"
#include "runtimes/jvm/image.h"
#include "runtimes/jvm/jvm.h"
#include "runtimes/stepper.h"

static struct player {
    struct runtime_finding finding;
    struct source_files sources;
    struct runtime_instance instance;
    struct buffer words;
    struct buffer text;
} player;

/* Returns whether the JVM's code was found. */
static inline bool player_begin(void)
{
    AUTO_CLOSE int procfs = open("/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct runtime_shared *shared = runtime_shared_create(
        &(struct runtime_shared_options){.procfs = procfs, .limit = 64 << 20});
    player = (struct player){.finding = {.runtime = &jvm_runtime, .facts = &tables.facts},
                             .sources.shared = shared};
    player.instance =
        (struct runtime_instance){&jvm_runtime,
                                  shared,
                                  .state = calloc(1, jvm_runtime.state_size),
                                  .file = {.finding = &player.finding, .bias = PLAYED_BASE},
                                  .target = runtime_target_create(shared, getpid()),
                                  .tid = getpid(),
                                  .sources = &player.sources,
                                  .described = {shared}};
    jvm_runtime.attach(&player.instance);
    return jvm_runtime.stepper->find_code(&player.instance);
}

/* Returns whether all that was charged has been given back. */
static inline bool player_end(void)
{
    struct runtime_instance *instance = &player.instance;
    jvm_runtime.detach(instance);
    described_deinit(&instance->described);
    source_files_deinit(&player.sources);
    runtime_target_release(instance->target);
    bool is_settled = instance->shared->bytes == 0;
    runtime_shared_release(instance->shared);
    free(instance->state);
    buffer_deinit(&player.words);
    buffer_deinit(&player.text);
    return is_settled;
}

/* Adds to `text`, in the form of played_stack.text. Returns how many frames the word stands for. */
static inline size_t player_name(uint64_t word)
{
    struct code_address frames[RUNTIME_MAX_INLINED];
    size_t count = jvm_runtime.name_frame(&player.instance, &word, 1, frames);
    for (size_t i = 0; i < count; i++) {
        struct code_names *names = frames[i].module->names;
        struct code_place place = names->describe(names, frames[i].address, 1, &player.text);
        buffer_printf(&player.text, " %s:%u%s;", frames[i].module->path, place.line,
                      place.is_inlined ? "[i]" : "");
    }
    return count;
}

/* The thread has been interrupted where it is, or else has called native code from there. */
static inline struct unwind_run built_run(bool interrupted)
{
    struct unwind_run run = {.registers.known = RS_REGS_ALL,
                             .interrupted = interrupted,
                             .stack = played_at(built.sp),
                             .size = built.stack_end - built.sp};
    run.registers.value[RS_REG_PC] = built.pc;
    run.registers.value[RS_REG_SP] = built.sp;
    run.registers.value[RS_REG_FP] = built.fp;
    return run;
}

/* RS_STOP_NONE means that `run` has been moved to the native caller. */
static inline struct played_stack player_step(struct unwind_run *run)
{
    played_memory.reads = player.words.size = player.text.size = 0;
    struct played_stack stack = {
        .stop = jvm_runtime.stepper->step(&player.instance, run, UINT64_MAX, &player.words)};
    stack.words = (const void *)player.words.data;
    stack.word_count = player.words.size / sizeof(uint64_t);
    for (size_t i = 0; i < stack.word_count; i++)
        stack.frames += player_name(stack.words[i]);
    stack.text = buffer_text(&player.text);
    return stack;
}
