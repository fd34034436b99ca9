/* compile_table FILE: prints the seconds that its unwind table takes, its rows and their bytes. */
#include <fcntl.h>
#include <stdio.h>

#include "base/cleanup.h"
#include "os/clock.h"
#include "runtimes/extra_formats.h"
#include "unwind/rows.h"

int main(int argc, char **argv)
{
    AUTO_CLOSE int fd = argc == 2 ? open(argv[1], O_RDONLY | O_CLOEXEC) : -1;
    uint64_t start = clock_now();
    CLEANUP(cfi_deinit) struct cfi cfi = {0};
    CLEANUP(rows_deinit) struct rows rows = {0};
    if (fd < 0 ||
        cfi_init(&cfi,
                 &(struct elf_origin){
                     .fd = fd, .root = -1, .path = argv[1], .formats = runtime_extra_formats}) ||
        rows_init(&rows, &cfi))
        return 1;
    printf("%f %zu %zu\n", (double)(clock_now() - start) / NS_PER_SECOND, rows.list.count,
           rows.list.count * sizeof(rows.list.items[0]));
    return 0;
}
