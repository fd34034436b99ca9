/*
 * A JIT that puts two functions at one address in turn; only run_a calls made_a, and run_b made_b.
 * Usage: app early|late|buffered TURNS MILLISECONDS, which says when each line reaches the map.
 */
#include <sys/mman.h>

#include "workload.h"

#ifdef __aarch64__
static const unsigned code[] = {
    0xa9bf7bfd, /* stp x29, x30, [sp, #-16]! */
    0x910003fd, /* mov x29, sp */
    0xd63f0020, /* blr x1 */
    0xa8c17bfd, /* ldp x29, x30, [sp], #16 */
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

static FILE *map;
static char *page;
static const char *mode;

void run_a(int ms);
void run_b(int ms);

static inline __attribute__((always_inline)) void make_and_run(const char *name, int ms)
{
    void (*function)(int, void (*)(int)) = (void (*)(int, void (*)(int)))page;
    if (strcmp(mode, "late") == 0)
        function(1, work);
    /* Long names fill a buffer in a few turns. */
    fprintf(map, "%lx %zx %s%*s\n", (unsigned long)page, sizeof(code), name,
            strcmp(mode, "buffered") == 0 ? 900 : 0, "");
    if (strcmp(mode, "buffered") != 0)
        fflush(map);
    function(ms, work);
}

__attribute__((noinline)) void run_a(int ms)
{
    make_and_run("made_a", ms);
}

__attribute__((noinline)) void run_b(int ms)
{
    make_and_run("made_b", ms);
}

int main(int count, char **words)
{
    CHECK(count == 4);
    mode = words[1];
    char path[32];
    snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
    map = fopen(path, "w");
    page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(map && page != MAP_FAILED);
    memcpy(page, code, sizeof(code));
    __builtin___clear_cache(page, page + sizeof(code));
    for (int turn = 0; turn < atoi(words[2]); turn++)
        (turn % 2 ? run_b : run_a)(atoi(words[3]));
    return 0;
}
