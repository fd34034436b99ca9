/*
 * Builds a Go process in played memory, with a program's table in a file, and reads it as a
 * snapshot does. The unit test and the fuzz target share it. `require` is the including file's.
 */
#pragma once

#include "abi/runtimes/go/walk.h"
#include "async/event.h"
#include "os/file.h"
#include "runtimes/go/facts.h"
#include "runtimes/go/go.h"
#include "runtimes/parked.h"
#include "support/played_runtime.h"

#define FUNCTION_SIZE 32
#define FRAME_DEPTH 32
#define STACK_SIZE 1024
#define G_SIZE 160
#define MAX_GOROUTINES 16

enum function {
    GOEXIT,
    OUTER,
    INNER,
    GOPARK,
    PREEMPT,
    MORESTACK,
    NEWSTACK,
    SCHEDULE,
    FUNCTIONS
};

enum {
    G_RUNNABLE = 1,
    G_RUNNING = 2,
    G_WAITING = 4,
    G_DEAD = 6
};

static const char *const function_names[FUNCTIONS] = {
    "runtime.goexit",       "main.outer",        "main.inner",       "runtime.gopark",
    "runtime.asyncPreempt", "runtime.morestack", "runtime.newstack", "runtime.schedule"};

static struct {
    struct module module;
    struct go_facts facts;
    struct runtime_finding finding;
    uint64_t code; /* also the bias */
    uint64_t all;  /* `allgs` */
    uint64_t m;
    struct rs_thread thread;
} process;

static void put_record(struct buffer *table, enum function function, uint32_t name)
{
    buffer_put_fixed(table, (uint64_t)function * FUNCTION_SIZE, 4);
    buffer_put_fixed(table, name, 4);
    buffer_put_fixed(table, 0, 8);
    buffer_put_fixed(table, 1, 4);
    for (int i = 0; i < 21; i++)
        buffer_put_fixed(table, 0, 1);
    buffer_put_fixed(table, function == GOEXIT ? 1 : function == MORESTACK ? 2 : 0, 3);
}

/* Every function has no frame in its first half, and then one of FRAME_DEPTH. */
static void write_table(void)
{
    const uint8_t half = FUNCTION_SIZE / 2 / RS_INSTRUCTION_UNIT;
    const uint8_t depths[] = {0, 2, half, 2 * FRAME_DEPTH, half, 0};
    struct buffer file = {0};
    for (uint64_t i = 0; i <= FUNCTIONS; i++)
        buffer_put_fixed(&file, i * FUNCTION_SIZE | (8ull * (FUNCTIONS + 1) + 44 * i) << 32, 8);
    for (uint32_t i = 0, name = 0; i < FUNCTIONS; name += strlen(function_names[i++]) + 1)
        put_record(&file, i, name);
    size_t names = file.size;
    for (size_t i = 0; i < FUNCTIONS; i++)
        buffer_put(&file, function_names[i], strlen(function_names[i]) + 1);
    size_t end = file.size;
    buffer_put(&file, depths, sizeof(depths));
    process.facts.table = (struct go_table){.function_count = FUNCTIONS,
                                            .has_start_lines = true,
                                            .functions_span = {0, names, names},
                                            .names_span = {names, end - names, end - names},
                                            .depths_span = {end, sizeof(depths), sizeof(depths)}};
    process.module.fd = file_from_memory(file.data, file.size);
    process.module.copy = -1;
    require(process.module.fd >= 0);
    buffer_deinit(&file);
}

static void store_string(uint64_t at, const char *text)
{
    played_store(at, played_text(text), 8);
    played_store(at + 8, strlen(text), 8);
}

static void store_word(uint64_t address, uint64_t value)
{
    played_store(address, value, sizeof(value));
}

static uint64_t word_at(uint64_t address)
{
    return *(uint64_t *)played_at(address);
}

static void process_begin(bool labels_are_map)
{
    if (!process.module.copy)
        write_table();
    played_reset();
    process.code = played_allocate((size_t)FUNCTIONS * FUNCTION_SIZE);
    uint64_t decoy = played_allocate(24);
    process.all = played_allocate(24);
    store_word(process.all, played_allocate(MAX_GOROUTINES * 8ull));
    store_word(process.all + 16, MAX_GOROUTINES);
    store_word(decoy, word_at(process.all));
    uint64_t reasons = played_allocate(3ull * GO_STRING_SIZE);
    store_string(reasons + GO_STRING_SIZE, "GC assist marking");
    store_string(reasons + 2ull * GO_STRING_SIZE, "select");
    process.facts = (struct go_facts){
        true,
        {.morestack = {(uint64_t)MORESTACK * FUNCTION_SIZE, FUNCTION_SIZE},
         .schedule = {(uint64_t)SCHEDULE * FUNCTION_SIZE, FUNCTION_SIZE},
         .thread_local = -40,
         .g_m = 48,
         .g_sp = 56,
         .g_pc = 64,
         .g_lr = 72,
         .g_fp = 80,
         .g_labels = 144,
         .m_curg = 64,
         .labels_are_map = labels_are_map},
        process.facts.table,
        .g_size = G_SIZE,
        .g_syscall_sp = 88,
        .g_syscall_pc = 96,
        .g_status = 104,
        .g_id = 112,
        .g_wait_reason = 120,
        .goroutine_lists = {2, {decoy - process.code, process.all - process.code}},
        .reason_lists = {2, {decoy - process.code, reasons - process.code}}};
    process.finding = (struct runtime_finding){.runtime = &go_runtime, .facts = &process.facts};
    process.m = played_allocate(128);
    process.thread = (struct rs_thread){.image = 1, .thread_pointer = played_allocate(64) + 48};
}

/* In the half of the function that has a frame. */
static uint64_t pc_in(enum function function)
{
    return process.code + (function + 1ull) * FUNCTION_SIZE - 4;
}

/* Returns a `g` whose saved stack has these functions, root first, up to FUNCTIONS. */
static uint64_t new_g(const enum function *functions)
{
    const struct rs_go *go = &process.facts.layout;
    uint64_t g = played_allocate(G_SIZE);
    uint64_t start = played_allocate(STACK_SIZE);
    uint64_t sp = start + STACK_SIZE - 64;
    for (; functions[1] != FUNCTIONS; functions++) {
#ifdef RS_AARCH64
        sp -= FRAME_DEPTH + (functions[1] == PREEMPT ? 16 : 0);
        store_word(sp, pc_in(*functions));
#else
        store_word(sp - 8, pc_in(*functions));
        sp -= FRAME_DEPTH + 8;
#endif
    }
    store_word(g + RS_GO_STACK_START, start);
    store_word(g + RS_GO_STACK_END, start + STACK_SIZE);
    store_word(g + go->g_m, process.m);
    store_word(g + go->g_sp, sp);
    store_word(g + go->g_pc, pc_in(*functions));
    return g;
}

#define NEW_G(...) new_g((const enum function[]){__VA_ARGS__, FUNCTIONS})

static uint64_t add_goroutine(uint64_t g, uint32_t status, uint8_t reason)
{
    uint64_t count = word_at(process.all + 8);
    store_word(word_at(process.all) + 8 * count, g);
    store_word(process.all + 8, count + 1);
    store_word(g + process.facts.g_id, count + 1);
    played_store(g + process.facts.g_status, status, 4);
    played_store(g + process.facts.g_wait_reason, reason, 1);
    return g;
}

static void store_cell(uint64_t bucket, uint64_t cell, uint8_t hash, const char *const *label)
{
    played_store(bucket + cell, hash, 1);
    store_string(bucket + GO_BUCKET_KEYS + cell * GO_STRING_SIZE, label[0]);
    store_string(bucket + GO_BUCKET_VALUES + cell * GO_STRING_SIZE, label[1]);
}

/* A growing map has its three labels in a new bucket, an overflow and an old bucket. */
static void give_labels(uint64_t g, const char *const texts[6])
{
    uint64_t set = played_allocate(24);
    store_word(g + process.facts.layout.g_labels, set);
    uint64_t items = played_allocate(6ull * GO_STRING_SIZE);
    store_word(set, items);
    if (!process.facts.layout.labels_are_map) {
        store_word(set + 8, 3);
        for (uint64_t i = 0; i < 6; i++)
            store_string(items + i * GO_STRING_SIZE, texts[i]);
        return;
    }
    uint64_t buckets = played_allocate(2ull * GO_BUCKET_SIZE);
    uint64_t overflow = played_allocate(GO_BUCKET_SIZE);
    uint64_t old = played_allocate(GO_BUCKET_SIZE);
    store_word(items + GO_MAP_COUNT, 3);
    played_store(items + GO_MAP_ORDER, 1, 1);
    store_word(items + GO_MAP_BUCKETS, buckets);
    store_word(items + GO_MAP_OLD_BUCKETS, old);
    store_word(buckets + GO_BUCKET_OVERFLOW, overflow);
    store_cell(buckets + GO_BUCKET_SIZE, 7, 200, texts);
    store_cell(overflow, 0, GO_LEAST_HASH, texts + 2);
    store_cell(old, 1, GO_LEAST_HASH - 2, texts);
    store_cell(old, 3, 99, texts + 4);
}

/* The thread is on its own stack, in these functions, for a goroutine that has called morestack. */
static uint64_t begin_growing(uint64_t own)
{
    const struct rs_go *go = &process.facts.layout;
    uint64_t g = add_goroutine(NEW_G(GOEXIT, OUTER, INNER), G_RUNNING, 0);
    uint64_t pc = process.code + (uint64_t)INNER * FUNCTION_SIZE + 8;
    uint64_t distance = process.code + go->morestack.start - pc;
#ifdef RS_AARCH64
    played_store(pc - 4, 0x94000000 | (distance + 4) / 4, 4);
    store_word(g + go->g_lr, pc_in(OUTER));
#else
    played_store(pc - 5, distance << 8 | 0xe8, 5);
#endif
    store_word(g + go->g_pc, pc);
    store_word(g + go->g_sp, word_at(g + go->g_sp) + FRAME_DEPTH);
    store_word(process.m + go->m_g0, own);
    store_word(process.m + go->m_curg, g);
    store_word(process.thread.thread_pointer + (uint64_t)go->thread_local, own);
    process.thread.registers.value[RS_REG_PC] = word_at(own + go->g_pc);
    process.thread.registers.value[RS_REG_SP] = word_at(own + go->g_sp);
    return g;
}

static struct runtime_file process_file(void)
{
    return (struct runtime_file){&process.module, process.code, 0, &process.finding};
}

static void put_function(struct buffer *out, uint64_t address)
{
    uint64_t function = address / FUNCTION_SIZE;
    buffer_printf(out, "%s ",
                  function < FUNCTIONS ? strchr(function_names[function], '.') + 1 : "?");
}

/* Appends the functions, leaf first, then any labels, and then "!" unless the stack is whole. */
static void put_words(struct buffer *out, const uint64_t *words, size_t count, enum rs_stop stop,
                      const struct buffer *notes)
{
    struct runtime_shared *shared =
        runtime_shared_create(&(struct runtime_shared_options){.procfs = -1, .limit = 64 << 20});
    void *state = calloc(1, go_runtime.state_size);
    require(shared && state);
    struct runtime_instance instance = {&go_runtime,
                                        shared,
                                        .state = state,
                                        .file = process_file(),
                                        .target = runtime_target_create(shared, 0),
                                        .described = {shared}};
    for (size_t at = 0; at < notes->size;) {
        const struct rs_runtime_note *note = (const void *)(notes->data + at);
        go_runtime.take_note(&instance, cursor_over(note + 1, note->header.size - sizeof(*note)),
                             1);
        at += note->header.size;
    }
    for (size_t i = 0; i < count; i++) {
        struct code_address frame;
        if (RS_FRAME_KIND(words[i]) == RS_FRAME_NATIVE)
            put_function(out, words[i] - process.code);
        else if (RS_FRAME_KIND(words[i]) == RS_FRAME_go &&
                 go_runtime.name_frame(&instance, &words[i], 1, &frame))
            put_function(out, frame.address);
    }
    if (instance.labels)
        buffer_put(out, instance.labels->text, instance.labels->size);
    buffer_put_text(out, stop == RS_STOP_WHOLE ? "" : "!");
    go_runtime.detach(&instance);
    described_deinit(&instance.described);
    runtime_target_release(instance.target);
    require(shared->bytes == 0);
    runtime_shared_release(shared);
    free(state);
}

/* Both results last until the next call. */
static const struct thread_reading *process_read_thread(struct buffer *out)
{
    static struct thread_reading reading;
    reading =
        (struct thread_reading){&process.thread, .words = reading.words, .notes = reading.notes};
    played_memory.reads = reading.words.size = reading.notes.size = out->size = 0;
    void *reader = NULL;
    require(go_runtime.read_thread(&reader, process_file(), &reading) == 0);
    go_runtime.close_reader(reader);
    require(reading.current.sp <= reading.current.end && reading.other.sp <= reading.other.end);
    put_words(out, (const void *)reading.words.data, reading.words.size / sizeof(uint64_t),
              reading.stop, &reading.notes);
    return &reading;
}

/* As "ID [STATE] FUNCTIONS;" for each goroutine, and then "cut" if the list says so. */
static const char *process_list(struct buffer *out, size_t limit)
{
    struct parked_list list;
    parked_init(&list, &process.thread, limit, UINT64_MAX);
    played_memory.reads = out->size = 0;
    go_runtime.list_parked(process_file(), &list);
    array_for_each(entry, &list.entries) {
        const struct rs_stack_event *event = parked_stack(&list, entry->stack);
        require(event->user_words <= RS_MAX_USER_FRAMES + 2);
        buffer_printf(out, "%d [%s] ", (int)entry->id, parked_text(&list, entry->state));
        put_words(out, (const void *)(event + 1), event->user_words, event->stop, &list.notes);
        buffer_put_text(out, ";");
    }
    buffer_put_text(out, *list.cut.text ? "cut" : "");
    parked_deinit(&list);
    return buffer_text(out);
}

/* Goroutines in each state, of which the last is growing its stack on the thread. */
static uint64_t process_build(bool labels_are_map)
{
    static const char *const labels[] = {"b", "2", "c", "", "a", "a longer one"};
    process_begin(labels_are_map);
    give_labels(add_goroutine(NEW_G(GOEXIT, OUTER, INNER, GOPARK), G_WAITING | 0x1000, 2), labels);
    add_goroutine(NEW_G(GOEXIT, OUTER), G_DEAD, 0);
    add_goroutine(NEW_G(GOEXIT, INNER, PREEMPT), G_RUNNABLE, 2);
    uint64_t growing = begin_growing(NEW_G(MORESTACK, NEWSTACK));
    give_labels(growing, labels);
    return growing;
}
