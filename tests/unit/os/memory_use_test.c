#include "os/memory_use.h"

#include <bpf/bpf.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "base/text.h"
#include "os/file.h"
#include "support/test.h"

#define SIZE (32 * MIB)
#define SLACK (4 * MIB)

static void update(struct memory_use *use)
{
    AUTO_CLOSE int procfs = open("/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    require(memory_use_update(use, procfs) == 0);
}

static void *map_and_touch(int fd)
{
    void *bytes = mmap(NULL, SIZE, PROT_READ | PROT_WRITE,
                       fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, 0);
    require(bytes != MAP_FAILED);
    return memset(bytes, 1, SIZE);
}

static void a_peak_between_updates_is_seen(void **state)
{
    (void)state;
    struct memory_use use = {0};
    update(&use);
    size_t before = use.total;
    munmap(map_and_touch(-1), SIZE);
    update(&use);
    assert_in_range(use.total, 1, before + SLACK);
    assert_in_range(use.peak, before + SIZE - SLACK, before + SIZE + 2 * SLACK);
}

static void an_unnamed_file_counts_once(void **state)
{
    (void)state;
    static const char bytes[65536];
    AUTO_CLOSE int fd = file_from_memory(bytes, sizeof(bytes));
    AUTO_CLOSE int again = dup(fd);
    struct memory_use use = {0};
    update(&use);
    assert_true(again >= 0 && use.unnamed_files == sizeof(bytes));
}

static void a_map_counts_once_whether_it_is_mapped_or_not(void **state)
{
    (void)state;
    struct memory_use use = {0};
    update(&use);
    size_t before = use.total;
    LIBBPF_OPTS(bpf_map_create_opts, options, .map_flags = BPF_F_MMAPABLE);
    AUTO_CLOSE int fd = bpf_map_create(BPF_MAP_TYPE_ARRAY, NULL, 4, 8, SIZE / 8, &options);
    scratch_need("the right to make BPF maps", fd >= 0 ? "true" : "false");
    update(&use);
    assert_in_range(use.total, before + SIZE - SLACK, before + SIZE + SLACK);
    void *bytes = map_and_touch(fd);
    update(&use);
    munmap(bytes, SIZE);
    assert_in_range(use.total, before + SIZE - SLACK, before + SIZE + 2 * SLACK);
}

static void a_perf_buffer_counts_untouched(void **state)
{
    (void)state;
    struct perf_event_attr attributes = {.type = PERF_TYPE_SOFTWARE,
                                         .size = sizeof(attributes),
                                         .config = PERF_COUNT_SW_DUMMY,
                                         .exclude_kernel = true};
    AUTO_CLOSE int fd = (int)syscall(SYS_perf_event_open, &attributes, 0, -1, -1, 0);
    scratch_need("the right to open perf events", fd >= 0 ? "true" : "false");
    size_t size = 5 * (size_t)getpagesize();
    void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    require(bytes != MAP_FAILED);
    struct memory_use use = {0};
    update(&use);
    munmap(bytes, size);
    assert_int_equal(use.perf_buffers, size);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_peak_between_updates_is_seen),
        cmocka_unit_test(an_unnamed_file_counts_once),
        cmocka_unit_test(a_map_counts_once_whether_it_is_mapped_or_not),
        cmocka_unit_test(a_perf_buffer_counts_untouched),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
