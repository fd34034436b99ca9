/*
 * Generated code that is costly to follow: a loop, and then thousands of jumps from page to page
 * before the return. It is rewritten all the time, so nothing that was learned of it holds.
 */
#include <stdint.h>
#include <sys/mman.h>

#include "judged.h"

enum {
    PAGE = 4096,
    PAGES = 256,
    JUMPS = 60000,
    TURNS = 3000000
};

static uint8_t *code;

void prepare(void)
{
    static const uint8_t loop[] = {0x48, 0xff, 0xcf, 0x75, 0xfb}; /* 1: dec %rdi; jnz 1b */
    code = mmap(NULL, (size_t)PAGE * (PAGES + 1), PROT_READ | PROT_WRITE | PROT_EXEC,
                MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(code != MAP_FAILED);
    memcpy(code, loop, sizeof(loop));
    int32_t at = sizeof(loop);
    for (int32_t i = 0; i < JUMPS; i++) {
        int32_t to = PAGE * (1 + i % PAGES) + i / PAGES * 8;
        int32_t distance = to - at - 5;
        code[at] = 0xe9;
        memcpy(code + at + 1, &distance, sizeof(distance));
        at = to;
    }
    code[at] = 0xc3;
}

FRAME void work(int ms)
{
    for (long long deadline = cpu_deadline(ms); before(deadline); code[32]++)
        ((void (*)(long))code)(TURNS);
}
