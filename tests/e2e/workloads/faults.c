/* Takes one page fault for each of so many pages. With `count`, prints the kernel's own count. */
#include <linux/perf_event.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "workload.h"

static FRAME void touch(int pages)
{
    size_t page = getpagesize();
    volatile char *memory =
        mmap(NULL, pages * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    madvise((void *)memory, pages * page, MADV_NOHUGEPAGE);
    for (int i = 0; i < pages; i++)
        memory[i * page] = 1;
}

static long read_count(int counter)
{
    long count = 0;
    CHECK(counter < 0 || read(counter, &count, sizeof(count)) == sizeof(count));
    return count;
}

int main(int argc, char **argv)
{
    CHECK(argc == 2 || argc == 3);
    int pages = atoi(argv[1]);
    struct perf_event_attr event = {
        .type = PERF_TYPE_SOFTWARE, .size = sizeof(event), .config = PERF_COUNT_SW_PAGE_FAULTS};
    int counter = argc == 3 ? (int)syscall(SYS_perf_event_open, &event, 0, -1, -1, 0) : -1;
    long before = read_count(counter);
    touch(pages);
    long after = read_count(counter);
    if (argc == 3)
        printf("%ld\n", after - before);
    return 0;
}
