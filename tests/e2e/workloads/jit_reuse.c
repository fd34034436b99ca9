/*
 * A JIT that puts two functions at one address in turn; only run_a calls made_a, and run_b made_b.
 * Usage: app early|late|buffered TURNS MILLISECONDS, which says when each line reaches the map.
 */
#include <sys/mman.h>

#include "jit_code.h"
#include "workload.h"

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
