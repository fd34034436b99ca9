/* Calls work() through code in anonymous memory that keeps a frame pointer, as a JIT's does. */
#include <sys/mman.h>

#include "workload.h"

static const unsigned char code[] = {
    0x55,                   /* push %rbp */
    0x48, 0x89, 0xe5,       /* mov %rsp, %rbp */
    0x48, 0x83, 0xec, 0x40, /* sub $64, %rsp */
    0xff, 0xd6,             /* call *%rsi */
    0xc9,                   /* leave */
    0xc3,                   /* ret */
};

static FRAME void enter(void *page, int ms)
{
    ((void (*)(int, void (*)(int)))page)(ms, work);
}

int main(int argc, char **argv)
{
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(argc == 2 && page != MAP_FAILED);
    memcpy(page, code, sizeof(code));
    CHECK(mprotect(page, 4096, PROT_READ | PROT_EXEC) == 0);
    enter(page, atoi(argv[1]));
    return 0;
}
