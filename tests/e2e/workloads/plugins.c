/*
 * Calls work() in each of two libraries by turns: plugins HOW TURNS MS FIRST SECOND
 * They come from files that are closed after each turn, so that both get the same address
 * ("reload"), or from memory files of one name ("memfd"). Each has a caller of its own, which shows
 * when a sample is given the other's names.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>

#include "workload.h"

typedef void work_function(int);

static FRAME void call_first(work_function *function, int ms)
{
    function(ms);
}

static FRAME void call_second(work_function *function, int ms)
{
    function(ms);
}

static void *open_from_memory(const char *path, int number)
{
    int file = open(path, O_RDONLY);
    int memory = memfd_create("code", 0);
    char bytes[4096];
    for (ssize_t size; (size = read(file, bytes, sizeof(bytes))) > 0;)
        CHECK(write(memory, bytes, size) == size);
    CHECK(dup2(memory, number) == number);
    snprintf(bytes, sizeof(bytes), "/proc/self/fd/%d", number);
    void *library = dlopen(bytes, RTLD_NOW);
    close(file);
    close(memory);
    close(number);
    return library;
}

int main(int argc, char **argv)
{
    CHECK(argc == 6);
    int reload = strcmp(argv[1], "reload") == 0;
    work_function *previous = NULL;
    for (int turn = 0; turn < atoi(argv[2]); turn++) {
        const char *path = argv[4 + turn % 2];
        void *library = reload ? dlopen(path, RTLD_NOW) : open_from_memory(path, 100 + turn);
        CHECK(library);
        work_function *function = (work_function *)dlsym(library, "work");
        CHECK(!reload || !previous || function == previous);
        previous = function;
        (turn % 2 ? call_second : call_first)(function, atoi(argv[3]));
        if (reload)
            dlclose(library);
    }
    return 0;
}
