/*
 * Takes page faults in one function, and burns CPU time in another. The arguments are the pages and
 * the milliseconds. With none it reads milliseconds from standard input, as main.c does.
 */
#include <sys/mman.h>

#include "workload.h"

#define PAGES_FOR_A_MS 100

static FRAME void touch(int pages)
{
    size_t page = getpagesize();
    volatile char *memory =
        mmap(NULL, pages * page + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    madvise((void *)memory, pages * page, MADV_NOHUGEPAGE);
    for (int i = 0; i < pages; i++)
        memory[i * page] = 1;
    munmap((void *)memory, pages * page + 1);
}

static FRAME void crunch(int ms)
{
    burn(ms);
}

int main(int argc, char **argv)
{
    if (argc == 3) {
        touch(atoi(argv[1]));
        crunch(atoi(argv[2]));
        return 0;
    }
    for (char line[32]; fgets(line, sizeof(line), stdin);) {
        touch(PAGES_FOR_A_MS * atoi(line));
        crunch(atoi(line));
        puts("done");
        fflush(stdout);
    }
    return 0;
}
