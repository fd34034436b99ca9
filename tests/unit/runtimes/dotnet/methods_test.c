/* The search for .NET's methods, in this process's own memory. */
#include "runtimes/dotnet/methods.h"

#include <fcntl.h>
#include <semaphore.h>

#include "os/clock.h"
#include "support/test.h"

#define CODE_WORDS 65536
#define METHOD_SIZE 64

static struct {
    uint64_t code[CODE_WORDS] __attribute__((aligned(4096)));
    struct workers *workers;
    struct runtime_shared *shared;
    struct runtime_target *target;
    struct dotnet_methods methods;
    uint32_t header[16] __attribute__((aligned(8)));
    struct module module;
    struct mapping mapping;
    struct process process;
} own;

static int set_up(void **state)
{
    (void)state;
    memset(&own, 0, sizeof(own));
    AUTO_CLOSE int procfs = open("/proc", O_RDONLY | O_DIRECTORY);
    require(workers_create(100 * NS_PER_MS, &own.workers) == 0);
    own.shared = runtime_shared_create(&(struct runtime_shared_options){procfs, own.workers, MIB});
    own.target = runtime_target_create(own.shared, getpid());
    require(runtime_target_open(own.target, getpid(), 0));
    dotnet_methods_init(&own.methods, own.workers, own.target, (struct method_layout){32, 36});
    own.module = (struct module){.references = 1, .fd = -1};
    own.mapping = (struct mapping){.start = (uintptr_t)own.code,
                                   .end = (uintptr_t)own.code + sizeof(own.code),
                                   .module = &own.module};
    own.process.mappings.items = &own.mapping;
    own.process.mappings.count = 1;
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    dotnet_methods_deinit(&own.methods);
    runtime_target_release(own.target);
    runtime_shared_release(own.shared);
    workers_destroy(own.workers);
    return 0;
}

static bool has_row(uint64_t pc)
{
    struct cfi_row row;
    struct generated_frame frame = {&own.process, &own.mapping, pc};
    return dotnet_methods_find_row(&own.methods, frame, true, &row);
}

static void code_full_of_false_headers_costs_a_sample_few_reads(void **state)
{
    (void)state;
    for (size_t i = 0; i < CODE_WORDS; i++)
        own.code[i] = 1ull << 40;

    /* Each sample gets further, until all its frames are remembered. */
    const size_t frames = 20;
    for (size_t sample = 0; sample <= frames / 4; sample++) {
        own.methods.reads = 0;
        for (size_t i = 1; i <= frames; i++)
            assert_false(has_row(own.mapping.end - 64 * i));
        assert_in_range(own.methods.reads, sample == 0, METHOD_READS_A_STACK);
    }
    assert_int_equal(own.methods.known.count, frames);
    assert_int_equal(own.methods.reads, 0);
}

/* Returns the address of a method with no frame, whose unwind data follows it. */
static uint64_t make_method(size_t word)
{
    own.code[word - 1] = (uintptr_t)own.header;
    own.header[8] = 1;
    own.header[10] = own.header[11] = METHOD_SIZE;
    own.code[word + METHOD_SIZE / 8] = 1;
    return (uintptr_t)&own.code[word];
}

static sem_t resumed;

static void hang(struct worker_job *job)
{
    (void)job;
    sem_wait(&resumed);
}

static void ignore(struct worker_job *job)
{
    (void)job;
}

static void a_stuck_process_costs_only_its_new_methods_and_only_meanwhile(void **state)
{
    (void)state;
    if (RS_ELF_MACHINE != EM_X86_64)
        skip();
    uint64_t known = make_method(8);
    uint64_t fresh = make_method(1024);
    assert_true(has_row(known + 4));

    static struct worker_job stuck = {.run = hang, .release = ignore};
    stuck.key = runtime_target_key(own.target);
    sem_init(&resumed, 0, 0);
    require(workers_submit(own.workers, &stuck) == 0);
    assert_false(has_row(fresh + 4));
    const struct method_job *overdue = own.methods.overdue;
    assert_false(has_row(fresh + 8));
    assert_ptr_equal(own.methods.overdue, overdue);
    for (uint64_t offset = 0; offset < METHOD_SIZE; offset++)
        assert_true(has_row(known + offset));

    sem_post(&resumed);
    for (int tries = 0; !has_row(fresh + 4); tries++) {
        require(tries < 30000);
        clock_sleep(NS_PER_MS);
    }
    struct generated_frame frame = {&own.process, &own.mapping, fresh + 4};
    assert_int_equal(dotnet_methods_find(&own.methods, frame)->start, fresh);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(code_full_of_false_headers_costs_a_sample_few_reads, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(
            a_stuck_process_costs_only_its_new_methods_and_only_meanwhile, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
