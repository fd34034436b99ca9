/*
 * A native program that has an interpreter inside, as a database does for its scripts. The
 * interpreter is a stand-in with Lua's names. Usage: embedder native|script MILLISECONDS.
 * It starts when it has read a line, and ends when it has read another.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static volatile long sink;

__attribute__((noinline)) static void crunch(long milliseconds)
{
    for (clock_t end = clock() + milliseconds * (CLOCKS_PER_SEC / 1000); clock() < end;)
        for (long turn = 0; turn < 1000000; turn++)
            sink += turn;
}

int lua_gettop(void);
int lua_pcallk(long milliseconds);

int lua_gettop(void)
{
    return 0;
}

__attribute__((noinline)) int lua_pcallk(long milliseconds)
{
    crunch(milliseconds);
    return (int)sink;
}

static void step(const char *done)
{
    puts(done);
    fflush(stdout);
    getchar();
}

int main(int count, char **arguments)
{
    if (count != 3)
        return 2;
    step("ready");
    long milliseconds = strtol(arguments[2], NULL, 10);
    if (strcmp(arguments[1], "script") == 0)
        lua_pcallk(milliseconds);
    else
        crunch(milliseconds);
    step("done");
    return 0;
}
