/*
 * A library that moves the text of the object that has `work` onto other memory, before main runs.
 * The variable MOVE has words that say how:
 *
 *   part, all, everything     the page of `work`, its segment, or all of the object's segments
 *   fixed, unmap, mremap      how the copy takes the place; "writable" maps it once, for good
 *   private, shared, memfd    what it is in
 *   fork                      main runs in a child
 */
#include <dlfcn.h>
#include <link.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "workload.h"

static bool wants(const char *word)
{
    const char *words = getenv("MOVE");
    return words && strstr(words, word);
}

static char *map_memory(char *at, size_t size, int protection)
{
    int fd = wants("memfd") ? memfd_create("text", 0) : -1;
    if (fd >= 0)
        CHECK(ftruncate(fd, size) == 0);
    int flags = (at ? MAP_FIXED : 0) | (wants("private") ? MAP_PRIVATE : MAP_SHARED) |
                (fd < 0 ? MAP_ANONYMOUS : 0);
    char *memory = mmap(at, size, protection, flags, fd, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

static void move(uintptr_t start, uintptr_t end, int protection)
{
    size_t page = getpagesize();
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers. */
    char *place = (char *)(start / page * page);
    size_t size = (end + page - 1) / page * page - (uintptr_t)place;
    char *copy = memcpy(map_memory(NULL, size, PROT_READ | PROT_WRITE), place, size);
    if (wants("mremap")) {
        CHECK(mprotect(copy, size, protection) == 0);
        CHECK(mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, place) == place);
        return;
    }
    if (wants("unmap"))
        munmap(place, size);
    if (wants("writable")) {
        map_memory(place, size, protection | PROT_WRITE);
        /* As long as a large text takes to copy. */
        usleep(100000);
        memcpy(place, copy, size);
    } else {
        memcpy(map_memory(place, size, PROT_READ | PROT_WRITE), copy, size);
        CHECK(mprotect(place, size, protection) == 0);
    }
    __builtin___clear_cache(place, place + size);
    munmap(copy, size);
}

static int visit(struct dl_phdr_info *object, size_t size, void *function)
{
    (void)size;
    Dl_info found;
    struct link_map *owner;
    CHECK(dladdr1(function, &found, (void **)&owner, RTLD_DL_LINKMAP));
    if (object->dlpi_name != owner->l_name)
        return 0;
    for (int i = 0; i < object->dlpi_phnum; i++) {
        ElfW(Phdr) segment = object->dlpi_phdr[i];
        uintptr_t start = object->dlpi_addr + segment.p_vaddr;
        if (segment.p_type != PT_LOAD)
            continue;
        if (segment.p_flags & PF_X && wants("part"))
            move((uintptr_t)function, (uintptr_t)function + 1, PROT_READ | PROT_EXEC);
        else if (segment.p_flags & PF_X)
            move(start, start + segment.p_memsz, PROT_READ | PROT_EXEC);
        else if (wants("everything"))
            move(start, start + segment.p_memsz, PROT_READ | PROT_WRITE);
    }
    return 1;
}

__attribute__((constructor)) static void move_text(void)
{
    CHECK(dl_iterate_phdr(visit, dlsym(RTLD_DEFAULT, "work")) == 1);
    int status;
    if (wants("fork") && fork() > 0)
        _exit(wait(&status) < 0 || status);
}
