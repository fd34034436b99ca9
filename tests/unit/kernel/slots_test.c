/* Changing a process's slots undoes nothing that BPF stores about it meanwhile. Needs root. */
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "kernel/internal.h"
#include "os/clock.h"
#include "os/procfs.h"
#include "support/test.h"

#define CODE_SIZE (64 << 10)

static struct cpus online;
static struct kernel *kernel;
static bool is_interfering;
static uint64_t unmapped_after;

static void map_and_unmap(int protection)
{
    void *memory = mmap(NULL, CODE_SIZE, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(memory != MAP_FAILED && munmap(memory, CODE_SIZE) == 0);
}

/* BPF counts this process's code whenever mmap chooses an address, and notes when it has shrunk. */
static void unmap_code(void)
{
    void *code = mmap(NULL, CODE_SIZE, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(code != MAP_FAILED);
    map_and_unmap(PROT_READ);
    require(munmap(code, CODE_SIZE) == 0);
    unmapped_after = clock_now();
    map_and_unmap(PROT_READ);
}

/* libbpf calls this one, so BPF changes the entry between any two steps that user space takes. */
long syscall(long sysno, ...)
{
    long arguments[6];
    va_list list;
    va_start(list, sysno);
    for (size_t i = 0; i < COUNT_OF(arguments); i++)
        arguments[i] = va_arg(list, long);
    va_end(list);
    if (sysno == SYS_bpf && is_interfering)
        unmap_code();
    long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
    return real(sysno, arguments[0], arguments[1], arguments[2], arguments[3], arguments[4],
                arguments[5]);
}

static void load(void)
{
    struct error error;
    if (kernel_check_privileges(&error) || kernel_check_btf(&error)) {
        print_message("loading BPF needs root and BTF\n");
        skip();
    }
    AUTO_CLOSE int procfs = procfs_open(&error);
    clock_init(procfs);
    require(cpus_online(&online) == 0);
    struct kernel_options options = {.online = &online,
                                     .cpu_count = cpus_possible_limit(),
                                     .ring_size = 128 << 10,
                                     .copy_pages = 1,
                                     .shared_scratches = 1,
                                     .rows = 1024,
                                     .mappings = 1024,
                                     .processes = 16};
    require(kernel_create(&options, &kernel, &error) == 0);
    require(kernel_add_target(kernel, 1 << 0, getpid()) == 0);
}

static int unload(void **state)
{
    (void)state;
    is_interfering = false;
    kernel_destroy(TAKE(kernel));
    return 0;
}

static void expect_entry(uint32_t slots)
{
    is_interfering = false;
    struct rs_process entry;
    pid_t pid = getpid();
    require(bpf_map_lookup_elem(bpf_map__fd(kernel->bpf.maps.processes), &pid, &entry) == 0);
    assert_int_equal(entry.slots, slots);
    assert_true(unmapped_after > 0);
    assert_true(entry.unmapped_at >= unmapped_after);
}

static void adding_a_slot_keeps_what_bpf_stores_meanwhile(void **state)
{
    (void)state;
    load();
    unmapped_after = 0;
    is_interfering = true;
    assert_int_equal(kernel_add_target(kernel, 1 << 5, getpid()), 0);
    expect_entry(1 << 0 | 1 << 5);
}

static void only_a_new_process_needs_room(void **state)
{
    (void)state;
    load();
    /* These are above the kernel's limit, so no process has them. */
    const pid_t first = 5000000;
    pid_t pid = first;
    for (; kernel_add_target(kernel, 1 << 1, pid) == 0; pid++)
        require(pid < first + 1000);
    assert_int_equal(kernel_add_target(kernel, 1 << 1, pid), -E2BIG);
    assert_int_equal(kernel_add_target(kernel, 1 << 1, getpid()), 0);
    kernel_remove_targets(kernel, 1);
    assert_int_equal(kernel_target_slots(kernel, first), 0);
    assert_int_equal(kernel_target_slots(kernel, getpid()), 1 << 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(adding_a_slot_keeps_what_bpf_stores_meanwhile, unload),
        cmocka_unit_test_teardown(only_a_new_process_needs_room, unload),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
