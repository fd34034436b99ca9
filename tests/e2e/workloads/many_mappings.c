/*
 * Obeys lines of input, and answers each with "done":
 *     open PATH           the file to map from now on; at first, this program
 *     KIND ORDER COUNT    makes mappings: data, anonymous or file; up, down or shuffled
 *     visit MS            runs the code in the last file mappings
 *     MS                  works
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>

#include "workload.h"

static size_t page;
static int file;
static char *region;
static size_t count;

/* It refers to nothing outside itself, so it can run wherever its page is mapped. */
static FRAME __attribute__((aligned(65536))) void roam(void)
{
    for (int turn = 0; turn < 500000; turn++)
        __asm__ volatile("");
}

static void map_one(const char *kind, size_t index, off_t offset)
{
    /* Neighbours must differ, or the kernel would join them. */
    int protection = PROT_READ | (index % 2 ? PROT_WRITE : 0) | (*kind == 'd' ? 0 : PROT_EXEC);
    void *at = region + index * page;
    int flags = MAP_FIXED | MAP_PRIVATE;
    CHECK(at == (*kind == 'f' ? mmap(at, page, PROT_READ | PROT_EXEC, flags, file, offset)
                              : mmap(at, page, protection, flags | MAP_ANONYMOUS, -1, 0)));
}

static void map_all(const char *kind, const char *order)
{
    Dl_info self;
    CHECK(dladdr(roam, &self));
    region = mmap(NULL, count * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(region != MAP_FAILED);
    for (size_t i = 0; i < count; i++) {
        size_t index = *order == 'u' ? i : *order == 'd' ? count - 1 - i : i * 104729 % count;
        map_one(kind, index, (char *)roam - (char *)self.dli_fbase);
    }
}

static FRAME void visit(int ms)
{
    size_t turn = 0;
    for (long long deadline = cpu_deadline(ms); before(deadline); turn++)
        ((void (*)(void))(region + turn * 7919 % count * page))();
}

int main(void)
{
    page = (size_t)getpagesize();
    file = open("/proc/self/exe", O_RDONLY);
    for (char line[256], first[64], second[128]; fgets(line, sizeof(line), stdin);) {
        int words = sscanf(line, "%63s %127s %zu", first, second, &count);
        if (words == 3)
            map_all(first, second);
        else if (words == 1)
            work(atoi(first));
        else if (strcmp(first, "visit") == 0)
            visit(atoi(second));
        else
            CHECK((file = open(second, O_RDONLY)) >= 0);
        puts("done");
        fflush(stdout);
    }
    return 0;
}
