/*
 * Runs two builds of freestanding.c without the loader: remap HOW MS FIRST SECOND
 * The second takes the first one's place by MAP_FIXED ("fixed") or by mremap ("onto"), or is moved
 * to where no code has been ("away").
 */
#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>

#include "workload.h"

#define SIZE 16384

static char *map(const char *path, void *at)
{
    int flags = MAP_PRIVATE | (at ? MAP_FIXED : 0);
    char *image = mmap(at, SIZE, PROT_READ | PROT_EXEC, flags, open(path, O_RDONLY), 0);
    CHECK(image != MAP_FAILED);
    return image;
}

FRAMELESS void call_entry(char *image, int ms)
{
    void (*entry)(long) = (void (*)(long))(image + ((Elf64_Ehdr *)image)->e_entry);
    for (long long deadline = cpu_deadline(ms); before(deadline);)
        entry(200000);
}

static FRAME void call_first(char *image, int ms)
{
    call_entry(image, ms);
}

static FRAME void call_second(char *image, int ms)
{
    call_entry(image, ms);
}

int main(int argc, char **argv)
{
    CHECK(argc == 5);
    char *image = map(argv[3], NULL);
    call_first(image, atoi(argv[2]));
    if (strcmp(argv[1], "away") == 0)
        image = mmap(NULL, SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (strcmp(argv[1], "fixed") == 0)
        map(argv[4], image);
    else
        CHECK(mremap(map(argv[4], NULL), SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, image) ==
              image);
    call_second(image, atoi(argv[2]));
    return 0;
}
