/*
 * Gets stuck on a file of hung_fs.c once it reads a line: gets_stuck exec|lock FILE. With `exec`
 * the file is closed in the middle of an exec. With `lock` one thread waits for a page of it, and
 * another maps it again, which waits for that page while it holds the memory's lock for writing.
 * It maps new code all the while, so that a recorder has to look at it.
 */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void *map_code(void *unused)
{
    int fd = open("/proc/self/exe", O_RDONLY);
    for (;;) {
        munmap(mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, 0), 4096);
        usleep(1000);
    }
    return unused;
}

static void *touch(void *page)
{
    return *(volatile char *)page ? page : NULL;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    int fd = open(argv[2], O_RDONLY | O_CLOEXEC);
    void *page = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, fd, 0);
    if (page == MAP_FAILED)
        return 1;
    puts("ready");
    fflush(stdout);
    getchar();
    pthread_t thread;
    pthread_create(&thread, NULL, map_code, NULL);
    for (volatile long i = 0; i < 20000000; i++)
        continue;
    if (strcmp(argv[1], "exec") == 0)
        execl("/bin/true", "true", NULL);
    pthread_create(&thread, NULL, touch, page);
    while (access("real/hung", F_OK))
        usleep(1000);
    return mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, fd, 0) == MAP_FAILED;
}
