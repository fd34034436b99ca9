/*
 * Loads and unloads libraries. It takes one order a line, and answers "done":
 *
 *     load PATH    opens a library in place of the one before, which must have been unloaded
 *     work MS      calls the library's `work`
 *     unload       closes the library
 *     spin         keeps a thread busy from now on, outside the library
 *     fork         the parent closes the library and sleeps, and a child takes the orders
 *     exec         runs this program afresh
 */
#include <dlfcn.h>
#include <pthread.h>
#include <sys/wait.h>

#include "workload.h"

static void *library;

static void *spin(void *unused)
{
    for (;;) {
        burn(2);
        usleep(8000);
    }
    return unused;
}

static void hand_over_to_child(void)
{
    pid_t child = fork();
    if (child == 0)
        return;
    CHECK(child > 0 && dlclose(library) == 0);
    CHECK(waitpid(child, NULL, 0) == child);
    exit(0);
}

static void obey(const char *order, const char *argument, char *self)
{
    if (strcmp(order, "load") == 0)
        CHECK(library = dlopen(argument, RTLD_NOW));
    else if (strcmp(order, "work") == 0)
        ((void (*)(int))dlsym(library, "work"))(atoi(argument));
    else if (strcmp(order, "unload") == 0)
        CHECK(dlclose(library) == 0);
    else if (strcmp(order, "spin") == 0)
        CHECK(pthread_create(&(pthread_t){0}, NULL, spin, NULL) == 0);
    else if (strcmp(order, "fork") == 0)
        hand_over_to_child();
    else
        CHECK(strcmp(order, "exec") == 0 && execl(self, self, "again", NULL) == 0);
}

int main(int argc, char **argv)
{
    setlinebuf(stdout);
    if (argc > 1)
        puts("done");
    for (char line[256]; fgets(line, sizeof(line), stdin);) {
        char order[16];
        char argument[240] = "";
        CHECK(sscanf(line, "%15s %239s", order, argument) >= 1);
        obey(order, argument, argv[0]);
        puts("done");
    }
    return 0;
}
