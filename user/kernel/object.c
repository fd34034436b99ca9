#include "kernel/object.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/cleanup.h"

/* The assembler finds these files in the build's bpf/ folder. */
#define EMBED(name, file)                                                               \
    __asm__(".pushsection .rodata\n.balign 8\n" #name "_start:\n.incbin \"" file "\"\n" \
            "" #name "_end:\n.popsection");                                             \
    extern const char name##_start[] __attribute__((visibility("hidden")));             \
    extern const char name##_end[] __attribute__((visibility("hidden")))

EMBED(full_object, "ringside.bpf.o");
EMBED(basic_object, "ringside-basic.bpf.o");
EMBED(probes_object, "probes.bpf.o");

/* A probe that is refused is an answer, and would only mislead in the log. */
static _Thread_local bool is_probing;

static int print_if_debugging(enum libbpf_print_level level, const char *format, va_list arguments)
{
    bool is_wanted = level != LIBBPF_DEBUG && !is_probing && getenv("RINGSIDE_DEBUG");
    return is_wanted ? vfprintf(stderr, format, arguments) : 0;
}

static struct bpf_object *open_bytes(const char *start, const char *end)
{
    libbpf_set_print(print_if_debugging);
    LIBBPF_OPTS(bpf_object_open_opts, options, .object_name = "ringside");
    return bpf_object__open_mem(start, (uintptr_t)end - (uintptr_t)start, &options);
}

static void close_object(struct bpf_object **object)
{
    bpf_object__close(*object);
}

static int probe(const char *program_name, const char *map_name)
{
    CLEANUP(close_object)
    struct bpf_object *object = open_bytes(probes_object_start, probes_object_end);
    if (!object)
        return -errno;
    struct bpf_program *chosen = bpf_object__find_program_by_name(object, program_name);
    struct bpf_program *program;
    bpf_object__for_each_program(program, object)
        bpf_program__set_autoload(program, program == chosen);
    struct bpf_map *map;
    bpf_object__for_each_map(map, object)
        bpf_map__set_autocreate(map, strcmp(bpf_map__name(map), map_name) == 0);
    int status = bpf_object__load(object);
    if (status || bpf_program__type(chosen) != BPF_PROG_TYPE_RAW_TRACEPOINT)
        return status;
    LIBBPF_OPTS(bpf_test_run_opts, options);
    return bpf_prog_test_run_opts(bpf_program__fd(chosen), &options);
}

int object_probe(const char *program_name, const char *map_name)
{
    is_probing = true;
    int status = probe(program_name, map_name);
    is_probing = false;
    return status;
}

static int find_members(struct object *object)
{
#define FIND_PROGRAM(name)                                                        \
    object->progs.name = bpf_object__find_program_by_name(object->handle, #name); \
    if (!object->progs.name)                                                      \
        return -ENOEXEC;
#define FIND_MAP(name)                                                       \
    object->maps.name = bpf_object__find_map_by_name(object->handle, #name); \
    if (!object->maps.name)                                                  \
        return -ENOEXEC;
    EACH_PROGRAM(FIND_PROGRAM)
    EACH_MAP(FIND_MAP)
    return 0;
}

/* NULL unless the section holds that many bytes, and so nothing but its struct. */
static struct bpf_map *find_section(const struct object *object, const char *name, size_t size)
{
    struct bpf_map *map = bpf_object__find_map_by_name(object->handle, name);
    return map && bpf_map__value_size(map) == size ? map : NULL;
}

int object_init(struct object *object, enum kernel_tier tier)
{
    *object = (struct object){.handle = tier == KERNEL_TIER_FULL
                                            ? open_bytes(full_object_start, full_object_end)
                                            : open_bytes(basic_object_start, basic_object_end)};
    if (!object->handle)
        return -errno;
    size_t size = sizeof(*object->settings);
    struct bpf_map *settings = find_section(object, RS_SETTINGS_SECTION, size);
    object->shared_map = find_section(object, ".bss", sizeof(*object->shared));
    if (!settings || !object->shared_map)
        return -ENOEXEC;
    object->settings = (struct rs_settings *)bpf_map__initial_value(settings, &size);
    memcpy(object->compiler, object->settings->compiler, sizeof(object->compiler));
    return find_members(object);
}

/* libbpf is done with them. The next object reads them from the program's file again. */
static void release_pages(const char *start, const char *end)
{
    uintptr_t page = (uintptr_t)getpagesize();
    const char *first = start + -(uintptr_t)start % page;
    madvise((void *)first, ((uintptr_t)end - (uintptr_t)first) / page * page, MADV_DONTNEED);
}

int object_load(struct object *object)
{
    object->settings = NULL;
    int status = bpf_object__load(object->handle);
    release_pages(full_object_start, full_object_end);
    release_pages(basic_object_start, basic_object_end);
    if (status)
        return status;
    void *shared = mmap(NULL, sizeof(*object->shared), PROT_READ | PROT_WRITE, MAP_SHARED,
                        bpf_map__fd(object->shared_map), 0);
    if (shared == MAP_FAILED)
        return -errno;
    object->shared = shared;
    return 0;
}

void object_deinit(struct object *object)
{
    if (object->shared)
        munmap(object->shared, sizeof(*object->shared));
    bpf_object__close(object->handle);
    *object = (struct object){0};
}
