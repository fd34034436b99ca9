/*
 * Runs a build of freestanding.c, and then anonymous code in its place: takes_place HOW MS FIRST
 * SECOND. That code is the second build's, and comes by MAP_FIXED ("fixed") or by "mremap".
 * With "jit", the program has mapped much other code before, and with "writable" the code stays so.
 */
#include <dlfcn.h>
#include <stdint.h>
#include <sys/mman.h>

#include "workload.h"

typedef void entry_point(long turns);

static FRAME void call(entry_point *entry, int ms)
{
    for (long long deadline = cpu_deadline(ms); before(deadline);)
        entry(200000);
}

int main(int argc, char **argv)
{
    CHECK(argc == 5);
    char *first = dlsym(dlopen(argv[3], RTLD_NOW), "alpha");
    char *second = dlsym(dlopen(argv[4], RTLD_NOW), "omega");
    size_t page = getpagesize();
    size_t inside = (uintptr_t)first % page;
    CHECK(first && second && (uintptr_t)second % page == inside);
    for (int i = 0; strstr(argv[1], "jit") && i < 100; i++)
        CHECK(mmap(NULL, page, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) !=
              MAP_FAILED);
    call((entry_point *)first, atoi(argv[2]));

    char *place = first - inside;
    int fixed = strcmp(argv[1], "fixed") == 0 ? MAP_FIXED : 0;
    char *code = mmap(fixed ? place : NULL, page, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | fixed, -1, 0);
    memcpy(code, second - inside, page);
    __builtin___clear_cache(code, code + page);
    int writable = strstr(argv[1], "writable") ? PROT_WRITE : 0;
    CHECK(mprotect(code, page, PROT_READ | PROT_EXEC | writable) == 0);
    if (!fixed)
        CHECK(mremap(code, page, page, MREMAP_MAYMOVE | MREMAP_FIXED, place) == place);
    call((entry_point *)first, atoi(argv[2]));
    return 0;
}
