/* Maps so many files with long random names that its rundown is large however it is compressed. */
#include <sys/mman.h>

#include "workload.h"

#define FILES 2500

static __attribute__((constructor)) void map_files(void)
{
    for (int i = 0; i < FILES; i++) {
        char name[240] = {0};
        for (size_t at = 0; at < sizeof(name) - 1; at++)
            name[at] = (char)('0' + random() % ('~' - '0'));
        int fd = memfd_create(name, 0);
        CHECK(fd >= 0 && write(fd, &i, sizeof(i)) == sizeof(i));
        CHECK(mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, 0) != MAP_FAILED);
        close(fd);
    }
}
