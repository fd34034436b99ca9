/*
 * Runs builds of freestanding.c that lie inside another file: bundled FILE MS START...
 * It loads them all, says so, and then runs each for the milliseconds.
 */
#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>

#include "workload.h"

typedef void entry_point(long turns);

static entry_point *load(int fd, off_t start)
{
    Elf64_Ehdr header;
    CHECK(pread(fd, &header, sizeof(header), start) == sizeof(header));
    char *base = mmap(NULL, 16 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int i = 0; i < header.e_phnum; i++) {
        Elf64_Phdr segment;
        CHECK(pread(fd, &segment, sizeof(segment), start + header.e_phoff + i * sizeof(segment)));
        size_t skew = segment.p_vaddr % getpagesize();
        if (segment.p_type == PT_LOAD)
            CHECK(mmap(base + segment.p_vaddr - skew, segment.p_filesz + skew,
                       PROT_READ | (segment.p_flags & PF_X ? PROT_EXEC : 0),
                       MAP_PRIVATE | MAP_FIXED, fd, start + segment.p_offset - skew) != MAP_FAILED);
    }
    return (entry_point *)(base + header.e_entry);
}

static FRAME void host(entry_point *entry, int ms)
{
    for (long long deadline = cpu_deadline(ms); before(deadline);)
        entry(2000000);
}

int main(int argc, char **argv)
{
    entry_point *entries[8];
    int count = argc - 3;
    CHECK(count > 0 && count <= 8);
    int fd = open(argv[1], O_RDONLY);
    for (int i = 0; i < count; i++)
        entries[i] = load(fd, atol(argv[3 + i]));
    puts("loaded");
    fflush(stdout);
    for (int i = 0; i < count; i++)
        host(entries[i], atoi(argv[2]));
    return 0;
}
