/* Takes one page fault for each of so many pages. */
#include <sys/mman.h>

#include "workload.h"

FRAME void work(int pages)
{
    size_t page = getpagesize();
    volatile char *memory =
        mmap(NULL, pages * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    madvise((void *)memory, pages * page, MADV_NOHUGEPAGE);
    for (int i = 0; i < pages; i++)
        memory[i * page] = 1;
}
