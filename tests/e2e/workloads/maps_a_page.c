/*
 * maps_a_page FILE [touch]
 *
 * Maps the file and waits for a line. Then it reads the page, or else maps it again. While another
 * process's read of that page hangs in FUSE, mmap waits for it with the lock of its own memory
 * held.
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>

int main(int argc, char **argv)
{
    int fd = open(argv[1], O_RDONLY);
    const volatile char *page = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, fd, 0);
    puts("ready");
    fflush(stdout);
    getchar();
    if (argc > 2)
        return *page;
    return mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, fd, 0) == MAP_FAILED;
}
