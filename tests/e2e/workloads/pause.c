/* The first process of a pod: it keeps the namespaces, and has orphans reaped, until SIGTERM. */
#include <signal.h>
#include <unistd.h>

static void leave(int number)
{
    (void)number;
    _exit(0);
}

int main(void)
{
    signal(SIGTERM, leave);
    signal(SIGCHLD, SIG_IGN);
    for (;;)
        pause();
}
