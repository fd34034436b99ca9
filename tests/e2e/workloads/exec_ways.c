/* Runs its arguments by vfork, by posix_spawn, and last by an exec from a second thread. */
#include <pthread.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

static void *replace_process(void *arguments)
{
    char **words = arguments;
    execvp(words[0], words);
    _exit(1);
}

int main(int argc, char **argv)
{
    if (argc < 2)
        return 2;
    char **words = argv + 1;
    /* NOLINTNEXTLINE(*vfork,bugprone-unsafe-functions): it is what is tested */
    pid_t child = vfork();
    if (child == 0) {
        execvp(words[0], words);
        _exit(1);
    }
    waitpid(child, NULL, 0);
    if (posix_spawnp(&child, words[0], NULL, NULL, words, environ))
        return 1;
    waitpid(child, NULL, 0);
    pthread_t thread;
    if (pthread_create(&thread, NULL, replace_process, words))
        return 1;
    pause();
}
