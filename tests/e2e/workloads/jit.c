/*
 * A JIT of two functions, at known addresses. Each line of input is a command, answered with
 * "done": run N MS   burns CPU time in function N        map PATH   maps a file, as a jitdump's
 * writer does
 */
#include <fcntl.h>
#include <sys/mman.h>

#include "workload.h"

#define CODE_ADDRESS 0x7000000ul
#define SPACING 0x100

#ifdef __aarch64__
/* The frame record is at the bottom, so it does not tell where the caller's frame begins. */
static const unsigned code[] = {
    0xa9bd7bfd, /* stp x29, x30, [sp, #-48]! */
    0x910003fd, /* mov x29, sp */
    0xd63f0020, /* blr x1 */
    0xa8c37bfd, /* ldp x29, x30, [sp], #48 */
    0xd65f03c0, /* ret */
};
#else
static const unsigned char code[] = {
    0x55,             /* push %rbp */
    0x48, 0x89, 0xe5, /* mov %rsp, %rbp */
    0xff, 0xd6,       /* call *%rsi */
    0x5d,             /* pop %rbp */
    0xc3,             /* ret */
};
#endif

int main(void)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    char *page = mmap((void *)CODE_ADDRESS, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    CHECK(page != MAP_FAILED);
    memcpy(page, code, sizeof(code));
    memcpy(page + SPACING, code, sizeof(code));
    __builtin___clear_cache(page, page + SPACING + sizeof(code));
    for (char line[256]; fgets(line, sizeof(line), stdin); puts("done"), fflush(stdout)) {
        line[strcspn(line, "\n")] = 0;
        if (strncmp(line, "run ", 4) == 0)
            ((void (*)(int, void (*)(int)))(page + (line[4] == '1' ? SPACING : 0)))(atoi(line + 5),
                                                                                    work);
        else if (strncmp(line, "map ", 4) == 0)
            CHECK(mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, open(line + 4, O_RDONLY),
                       0) != MAP_FAILED);
    }
    return 0;
}
