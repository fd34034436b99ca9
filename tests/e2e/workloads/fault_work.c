/* For main.c: `work` takes this many page faults, and needs little memory for them. */
#include <sys/mman.h>

#include "workload.h"

static FRAME void touch(volatile char *page)
{
    *page = 1;
}

FRAME void work(int ms)
{
    int faults = ms; /* main.c passes on the number that it reads, whatever its unit */
    static char *page;
    if (!page)
        page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(page != MAP_FAILED);
    for (int i = 0; i < faults; i++) {
        touch(page);
        CHECK(madvise(page, 1, MADV_DONTNEED) == 0);
    }
}
