/* Takes one page fault for each of so many pages. With `report`, prints its preemptions. */
#include <sys/mman.h>
#include <sys/resource.h>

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

int main(int argc, char **argv)
{
    CHECK(argc == 2 || argc == 3);
    struct rusage before, after;
    CHECK(getrusage(RUSAGE_SELF, &before) == 0);
    touch(atoi(argv[1]));
    CHECK(getrusage(RUSAGE_SELF, &after) == 0);
    if (argc == 3)
        printf("%ld\n", after.ru_nivcsw - before.ru_nivcsw);
    return 0;
}
