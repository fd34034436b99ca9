/*
 * A JIT of two functions, at known addresses. Each line of input is a command, answered with
 * "done": run N MS   burns CPU time in function N        map PATH   maps a file, as a jitdump's
 * writer does
 */
#include <fcntl.h>
#include <sys/mman.h>

#include "jit_code.h"
#include "workload.h"

#define CODE_ADDRESS 0x7000000ul
#define SPACING 0x100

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
