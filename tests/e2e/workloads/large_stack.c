/*
 * A large program: `large_stack main|thread|wait DEPTH BYTES [MS]`. It makes DEPTH frames of BYTES
 * each, no two pages alike, and then works all over the code of many_functions.S, or sleeps. With
 * no MS it does that for the milliseconds on each line of its input.
 */
#include <pthread.h>

#include "workload.h"

extern const int function_count;
void call_function(long number, long turns);

static char **arguments;

static FRAME void wander(int ms)
{
    long long deadline = cpu_deadline(ms);
    while (before(deadline))
        call_function(random() % function_count, 100000);
}

static FRAME void doze(int ms)
{
    usleep(ms * 1000);
}

static FRAME void bottom(void)
{
    void (*action)(int) = strcmp(arguments[1], "wait") ? wander : doze;
    if (arguments[4]) {
        action(atoi(arguments[4]));
        return;
    }
    for (char line[32]; fgets(line, sizeof(line), stdin);) {
        action(atoi(line));
        puts("done");
        fflush(stdout);
    }
}

static FRAME void descend(int depth, size_t bytes)
{
    size_t locals[bytes / sizeof(size_t)];
    for (size_t i = 0; i < bytes / sizeof(size_t); i++)
        locals[i] = ~(size_t)&locals[i];
    keep(locals);
    if (depth > 1)
        descend(depth - 1, bytes);
    else
        bottom();
    keep(locals);
}

static FRAME void *begin(void *unused)
{
    descend(atoi(arguments[2]), strtoul(arguments[3], NULL, 0));
    return unused;
}

int main(int argc, char **argv)
{
    CHECK(argc >= 4);
    arguments = argv;
    if (strcmp(argv[1], "thread") != 0) {
        begin(NULL);
        return 0;
    }
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, begin, NULL) == 0 && pthread_join(thread, NULL) == 0);
    return 0;
}
