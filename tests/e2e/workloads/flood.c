/*
 * Runs one library; at the first line of input floods the recorder with mapping events and swaps
 * the library for another at the same address; at the second runs that one: flood MS FIRST SECOND
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>

#include "workload.h"

static FRAME void call_first(void *function, int ms)
{
    ((void (*)(int))function)(ms);
}

static FRAME void call_second(void *function, int ms)
{
    ((void (*)(int))function)(ms);
}

static void wait_for_line(void)
{
    puts("done");
    fflush(stdout);
    char line[32];
    CHECK(fgets(line, sizeof(line), stdin));
}

/*
 * Every recorder on the machine gets these notices, other tests' too. They are enough to overflow
 * one CPU's side band twice over, at a pace that does so only if its recorder is not reading.
 */
static void flood(int file)
{
    cpu_set_t here;
    CPU_ZERO(&here);
    CPU_SET(sched_getcpu(), &here);
    CHECK(sched_setaffinity(0, sizeof(here), &here) == 0);
    for (int i = 0; i < 15000; i++) {
        munmap(mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0), 4096);
        if (i % 30 == 0)
            usleep(1000);
    }
}

int main(int argc, char **argv)
{
    CHECK(argc == 4);
    int ms = atoi(argv[1]);
    void *library = dlopen(argv[2], RTLD_NOW);
    void *first = dlsym(library, "work");
    call_first(first, ms);
    wait_for_line();

    flood(open(argv[0], O_RDONLY));
    dlclose(library);
    void *second = dlsym(dlopen(argv[3], RTLD_NOW), "work");
    CHECK(second == first);
    call_second(second, ms);
    wait_for_line();

    call_second(second, 5 * ms);
    return 0;
}
