/*
 * regions COUNT together|apart: runs generated code that has no names in that many mappings, each
 * at its own address. They are all mapped first, or each by a new process just before it runs.
 */
#include <sys/mman.h>
#include <sys/wait.h>

#include "workload.h"

#define FIRST 0x7000000
#define STEP 0x100000
#define LOOPS 20

static void *generate(long number)
{
    static const unsigned char start[] = {0x55, 0x48, 0x89, 0xe5}; /* push %rbp; mov %rsp, %rbp */
    /* mov $100000, %ecx; 1: dec %ecx; jnz 1b */
    static const unsigned char loop[] = {0xb9, 0xa0, 0x86, 0x01, 0, 0xff, 0xc9, 0x75, 0xfc};
    static const unsigned char end[] = {0x5d, 0xc3}; /* pop %rbp; ret */
    char *page = mmap((char *)FIRST + number * STEP, 4096, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    CHECK(page != MAP_FAILED);
    char *at = mempcpy(page, start, sizeof(start));
    for (int i = 0; i < LOOPS; i++)
        at = mempcpy(at, loop, sizeof(loop));
    memcpy(at, end, sizeof(end));
    CHECK(mprotect(page, 4096, PROT_READ | PROT_EXEC) == 0);
    return page;
}

static FRAME void enter(void *code, int ms)
{
    for (long long deadline = cpu_deadline(ms); before(deadline);)
        ((void (*)(void))code)();
}

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    int count = atoi(argv[1]);
    int together = strcmp(argv[2], "together") == 0;
    for (int i = 0; together && i < count; i++)
        generate(i);
    for (long i = 0; i < count; i++) {
        if (together) {
            enter((char *)FIRST + i * STEP, 400 / count);
        } else if (fork() == 0) {
            enter(generate(i), 400 / count);
            _exit(0);
        }
        wait(NULL);
    }
    return 0;
}
