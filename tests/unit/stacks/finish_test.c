/* Finishing keeps the frames that the mappings bear out, and says why it stops at the others. */
#include <fcntl.h>
#include <ucontext.h>

#include "base/text.h"
#include "os/clock.h"
#include "stacks/finish.h"
#include "support/test.h"

/* Above the kernel's limit, so that no file can be had through it. */
#define NOBODY 5000000
#define MAPPED_AT 100
#define TABLE_TIME 200
#define REPLACED_AT 300
#define SAMPLED_AT 400
#define APP 0x10000
#define LIBRARY 0x20000
#define NOWHERE 0x30000
#define COPY_SIZE (64 * KIB)

static struct budget budget = {.limit = 256 * MIB};
static struct workers *workers;
static struct binary_cache binaries;
static struct finish_context context;
static int procfs;
static struct process *process;
static struct user_stack stack;

static struct {
    struct rs_stack_event event;
    uint64_t words[RS_MAX_USER_FRAMES + (sizeof(struct rs_copy) + COPY_SIZE) / sizeof(uint64_t)];
} record;

static void map_range(const struct procfs_mapping *range, uint64_t time)
{
    struct module *module = module_cache_get(
        context.modules, &(struct module_request){process->pid, time, range, true});
    require(module);
    struct mapping mapping = mapping_make(range, module);
    require(process_map(process, &mapping, time) == 0);
    module_release(module);
}

static void map(uint64_t start, const char *path, uint64_t inode, uint64_t time)
{
    map_range(&(struct procfs_mapping){start, start + 0x1000, 0, 1, inode, path}, time);
}

static void start_with(pid_t pid)
{
    struct error error;
    procfs = procfs_open(&error);
    require(procfs >= 0 && workers_create(WORKERS_PATIENCE_NS, &workers) == 0);
    clock_init(procfs);
    binaries = (struct binary_cache){.budget = &budget};
    context = (struct finish_context){.binaries = &binaries};
    require(module_cache_create(procfs, workers, &context.modules) == 0);
    process = process_create(pid);
    require(process);
    record.event = (struct rs_stack_event){
        .header = {.pid = (uint32_t)pid, .tid = (uint32_t)pid, .time = SAMPLED_AT},
        .table_time = TABLE_TIME,
        .stop = RS_STOP_WHOLE};
}

static int start_made_up(void **state)
{
    start_with(NOBODY);
    map(APP, "/nowhere/app", 1, MAPPED_AT);
    map(LIBRARY, "/nowhere/library", 2, MAPPED_AT);
    return random_restart(state);
}

static int stop(void **state)
{
    (void)state;
    process_destroy(process);
    module_cache_destroy(context.modules);
    binary_cache_deinit(&binaries);
    workers_destroy(workers);
    return close(procfs);
}

/* Finishes these words, leaf first, and gives the result as in `library+1 app+2 [reason]`. */
#define FINISH(...) \
    finish_words((const uint64_t[]){__VA_ARGS__}, COUNT_OF(((const uint64_t[]){__VA_ARGS__})))

static const char *finish_words(const uint64_t *words, size_t count)
{
    memcpy(record.words, words, count * sizeof(*words));
    record.event.user_words = (uint16_t)count;
    finish_stack(&context, process, &record.event, &stack);
    CLEANUP(buffer_deinit) struct buffer out = {0};
    for (size_t i = 0; i < stack.count; i++) {
        const struct module *module = stack.frames[i].module;
        buffer_printf(&out, "%s+%llx ", module ? basename(module->path) : "?",
                      (unsigned long long)stack.frames[i].address);
    }
    buffer_printf(&out, "[%s]", stop_reason(stack.stop) ?: "whole");
    static char text[256];
    snprintf(text, sizeof(text), "%s", buffer_text(&out));
    return text;
}

static void frames_become_addresses_in_modules_and_keep_the_kernels_reason(void **state)
{
    (void)state;
    assert_string_equal(FINISH(LIBRARY + 1, LIBRARY + 0xfff, APP),
                        "library+1 library+fff app+0 [whole]");
    record.event.stop = RS_STOP_UNREADABLE;
    assert_string_equal(FINISH(LIBRARY + 1, APP + 2), "library+1 app+2 [stack unreadable]");
}

static void the_callers_of_replaced_code_are_not_believed(void **state)
{
    (void)state;
    map(LIBRARY, "/nowhere/other", 3, REPLACED_AT);
    assert_string_equal(FINISH(APP + 1, LIBRARY + 2, APP + 3), "app+1 other+2 [code replaced]");
    assert_string_equal(FINISH(APP + 1, APP + 3), "app+1 app+3 [whole]");
    record.event.table_time = REPLACED_AT;
    assert_string_equal(FINISH(LIBRARY + 2, APP + 3), "other+2 app+3 [whole]");
    /* A walk by frame pointers has used no table. */
    record.event.table_time = 0;
    assert_string_equal(FINISH(LIBRARY + 2, APP + 3), "other+2 app+3 [whole]");
}

static void a_storms_last_frame_may_be_in_code_that_the_table_merely_lacks(void **state)
{
    (void)state;
    map(LIBRARY, "/nowhere/other", 3, REPLACED_AT);
    record.event.stop = RS_STOP_STORM;
    assert_string_equal(FINISH(LIBRARY + 2), "other+2 [too many switches]");
    assert_string_equal(FINISH(APP + 1, LIBRARY + 2), "app+1 other+2 [too many switches]");
    assert_string_equal(FINISH(LIBRARY + 2, APP + 3), "other+2 [code replaced]");
}

static void an_unmapped_address_is_kept_only_if_it_was_sampled(void **state)
{
    (void)state;
    assert_string_equal(FINISH(NOWHERE, APP + 1), "?+30000 [unknown code]");
    assert_string_equal(FINISH(APP + 1, NOWHERE, APP + 2), "app+1 [unknown code]");
    assert_string_equal(FINISH(APP + 1, APP + 0x1000), "app+1 [unknown code]");
}

static void mappings_that_may_be_wrong_give_no_names(void **state)
{
    (void)state;
    process_find_mapping(process, LIBRARY)->known_from = SAMPLED_AT + 1;
    assert_string_equal(FINISH(APP + 1, LIBRARY + 2, APP + 3), "app+1 [mappings unknown]");
    assert_string_equal(FINISH(LIBRARY + 2, APP + 3), "?+20002 [mappings unknown]");
    process->uncertain = true;
    assert_string_equal(FINISH(APP + 1), "?+10001 [mappings unknown]");
}

static void a_forged_return_address_never_passes_for_another_kind_of_frame(void **state)
{
    (void)state;
    const uint64_t forged[] = {RS_ANCHOR(0, APP), RS_FRAME(RS_FRAME_KINDS - 1, 4, APP),
                               1ull << RS_FRAME_VALUE_BITS | APP, UINT64_MAX};
    for (size_t i = 0; i < COUNT_OF(forged); i++) {
        record.event.runtime_stop = RS_STOP_NONE;
        assert_string_equal(FINISH(APP + 1, forged[i], APP + 2), "app+1 [unknown code]");
        record.event.runtime_stop = RS_STOP_WHOLE;
        assert_string_equal(FINISH(APP + 1, RS_NATIVE_FRAME(forged[i]), APP + 2),
                            "app+1 [unknown code]");
    }
}

static void a_runtimes_walk_that_broke_off_marks_the_stack(void **state)
{
    (void)state;
    record.event.runtime_stop = RS_STOP_UNREADABLE;
    assert_string_equal(FINISH(LIBRARY + 1, APP + 2), "library+1 app+2 [stack unreadable]");
}

static uint64_t random_word(void)
{
    switch (random_below(4)) {
    case 0:
        return RS_ANCHOR(random_below(12), random_next());
    case 1:
        return RS_FRAME(random_below(64), 1 + random_below(4), APP);
    default:
        return random_next();
    }
}

static void garbage_after_the_native_frames_adds_no_frame(void **state)
{
    (void)state;
    record.event.runtime_stop = RS_STOP_WHOLE;
    for (int round = 0; round < 2000; round++) {
        uint64_t words[RS_MAX_USER_FRAMES];
        size_t natives = 1 + random_below(10);
        size_t count = natives + 1 + random_below(RS_MAX_USER_FRAMES - natives);
        for (size_t i = 0; i < count; i++)
            words[i] = i < natives ? APP + i : random_word();
        words[natives] = RS_ANCHOR(random_below(12), 0);
        finish_words(words, count);
        assert_int_equal(stack.count, natives);
        for (size_t i = 0; i < natives; i++)
            assert_int_equal(stack.frames[i].address, i);
    }
}

/* Puts a copy with no bytes after this many walked words. */
static struct rs_copy *add_copy(size_t words, uint64_t pc)
{
    record.event.has_copy = true;
    struct rs_copy *copy = (void *)(record.words + words);
    *copy = (struct rs_copy){
        .registers.known = RS_REGS_ALL, .readable = RS_COPY_WHOLE, .first_frame = words - 1};
    copy->registers.value[RS_REG_PC] = pc + 1;
    return copy;
}

static void a_copy_is_not_unwound_through_a_missing_file_or_past_replaced_code(void **state)
{
    (void)state;
    add_copy(2, APP + 2);
    assert_string_equal(FINISH(LIBRARY + 1, APP + 2), "library+1 app+2 [file unreadable]");
    map(LIBRARY, "/nowhere/other", 3, REPLACED_AT);
    assert_string_equal(FINISH(LIBRARY + 1, APP + 2), "other+1 [code replaced]");
}

/* The tests below finish copies of this program's own stack. */

static uint64_t callers[3]; /* the return addresses of `inner`, `middle` and `outer` */
static struct rs_copy *own_copy;

static int start_own(void **state)
{
    (void)state;
    start_with(getpid());
    CLEANUP(buffer_deinit) struct buffer maps = {0};
    require(procfs_load(procfs, getpid(), "maps", &maps) == 0);
    char *text = (char *)buffer_text(&maps);
    for (struct procfs_mapping range; procfs_next_mapping(&text, &range);)
        map_range(&range, MAPPED_AT);
    return 0;
}

static void take_registers(const mcontext_t *machine, struct rs_registers *registers)
{
#ifdef RS_AARCH64
    for (size_t i = 0; i < COUNT_OF(machine->regs); i++)
        registers->value[i] = machine->regs[i];
    registers->value[RS_REG_SP] = machine->sp;
    registers->value[RS_REG_PC] = machine->pc;
#else
    registers->value[RS_REG_BX] = (uint64_t)machine->gregs[REG_RBX];
    registers->value[RS_REG_FP] = (uint64_t)machine->gregs[REG_RBP];
    registers->value[RS_REG_SP] = (uint64_t)machine->gregs[REG_RSP];
    registers->value[RS_REG_PC] = (uint64_t)machine->gregs[REG_RIP];
#endif
}

static __attribute__((noinline)) void inner(void)
{
    ucontext_t here;
    require(getcontext(&here) == 0);
    own_copy = add_copy(1, 0);
    take_registers(&here.uc_mcontext, &own_copy->registers);
    own_copy->start = own_copy->registers.value[RS_REG_SP];
    AUTO_CLOSE int memory = openat(procfs, "self/mem", O_RDONLY | O_CLOEXEC);
    ssize_t size = pread(memory, own_copy + 1, COPY_SIZE, (off_t)own_copy->start);
    require(size > 0);
    own_copy->size = (uint32_t)size;
    callers[0] = (uintptr_t)__builtin_return_address(0);
}

static __attribute__((noinline)) void middle(void)
{
    inner();
    callers[1] = (uintptr_t)__builtin_return_address(0);
}

static __attribute__((noinline)) void outer(void)
{
    middle();
    callers[2] = (uintptr_t)__builtin_return_address(0);
}

static void finish_own_copy(void)
{
    FINISH(own_copy->registers.value[RS_REG_PC] - 1);
}

static void expect_callers(size_t count)
{
    require(stack.count > count);
    for (size_t i = 0; i < count; i++) {
        const struct mapping *mapping = process_find_mapping(process, callers[i]);
        assert_ptr_equal(stack.frames[1 + i].module, mapping->module);
        assert_int_equal(stack.frames[1 + i].address, callers[i] - 1 - mapping->bias);
    }
}

/* Where the copy has this return address. */
static uint64_t *find_in_copy(uint64_t address)
{
    uint64_t *words = (uint64_t *)(own_copy + 1);
    /* The last one, since a register that held it earlier may have been saved below. */
    for (size_t i = own_copy->size / sizeof(*words); i-- > 0;)
        if ((words[i] & rs_code_mask()) == address)
            return &words[i];
    test_stop("the copy has the return address", __FILE__, __LINE__);
}

static void a_copy_is_unwound_to_the_root_whatever_the_tables_age(void **state)
{
    (void)state;
    outer();
    record.event.stop = RS_STOP_STALE_TABLE;
    array_for_each(mapping, &process->mappings)
        mapping->since = REPLACED_AT;
    finish_own_copy();
    expect_callers(3);
    assert_int_equal(stack.stop, RS_STOP_WHOLE);
}

static void a_copy_that_ends_early_says_so(void **state)
{
    (void)state;
    outer();
    own_copy->size = (uint32_t)((char *)find_in_copy(callers[1]) - (char *)(own_copy + 1));
    finish_own_copy();
    expect_callers(1);
    assert_int_equal(stack.count, 2);
    assert_int_equal(stack.stop, RS_STOP_COPY_ENDED);
}

static void a_forged_return_address_in_a_copy_ends_the_stack(void **state)
{
    (void)state;
    outer();
    *find_in_copy(callers[1]) = (uintptr_t)&record;
    finish_own_copy();
    expect_callers(1);
    assert_int_equal(stack.count, 2);
    assert_int_equal(stack.stop, RS_STOP_NOT_CODE);
}

#define made_up_test(test) cmocka_unit_test_setup_teardown(test, start_made_up, stop)
#define own_test(test) cmocka_unit_test_setup_teardown(test, start_own, stop)

int main(void)
{
    const struct CMUnitTest tests[] = {
        made_up_test(frames_become_addresses_in_modules_and_keep_the_kernels_reason),
        made_up_test(the_callers_of_replaced_code_are_not_believed),
        made_up_test(a_storms_last_frame_may_be_in_code_that_the_table_merely_lacks),
        made_up_test(an_unmapped_address_is_kept_only_if_it_was_sampled),
        made_up_test(mappings_that_may_be_wrong_give_no_names),
        made_up_test(a_forged_return_address_never_passes_for_another_kind_of_frame),
        made_up_test(a_runtimes_walk_that_broke_off_marks_the_stack),
        made_up_test(garbage_after_the_native_frames_adds_no_frame),
        made_up_test(a_copy_is_not_unwound_through_a_missing_file_or_past_replaced_code),
        own_test(a_copy_is_unwound_to_the_root_whatever_the_tables_age),
        own_test(a_copy_that_ends_early_says_so),
        own_test(a_forged_return_address_in_a_copy_ends_the_stack),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
