/* The test copies a library's text in its own memory, and reads itself. */
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>

#include "rundown/rundown.h"
#include "support/programs.h"

#define COPIED_PAGES 4

static int procfs;
static struct workers *workers;
static struct module_cache *modules;
static struct process_facts *facts;
static void *library;
static uint64_t bias;
static uint8_t *copy;
static size_t copy_size;

static int start(void **state)
{
    (void)state;
    procfs = procfs_open(&(struct error){0});
    facts = calloc(1, sizeof(*facts));
    library = dlopen(scratch_path("large.so").text, RTLD_NOW);
    struct link_map *loaded;
    require(facts && library && dlinfo(library, RTLD_DI_LINKMAP, &loaded) == 0);
    bias = loaded->l_addr;
    uint64_t middle = bias + program_address("large.so", "function_10000");
    copy_size = COPIED_PAGES * (size_t)getpagesize();
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers. */
    copy = (uint8_t *)(middle - middle % (uint64_t)getpagesize());
    AUTO_FREE uint8_t *text = malloc(copy_size);
    require(text);
    memcpy(text, copy, copy_size);
    require(mmap(copy, copy_size, PROT_READ | PROT_WRITE | PROT_EXEC,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == copy);
    memcpy(copy, text, copy_size);
    return workers_create(WORKERS_PATIENCE_NS, &workers) ||
           module_cache_create(procfs, workers, &modules);
}

static int stop(void **state)
{
    (void)state;
    process_facts_destroy(facts);
    module_cache_destroy(modules);
    workers_destroy(workers);
    close(procfs);
    return dlclose(library);
}

#define copy_test(test) cmocka_unit_test_setup_teardown(test, start, stop)

/* Reads the maps, with `backing` in the copy's line, and returns the mapping at the copy. */
static const struct mapping *read_as(const char *backing)
{
    CLEANUP(buffer_deinit) struct buffer maps = {0};
    CLEANUP(buffer_deinit) struct buffer edited = {0};
    require(procfs_load(procfs, getpid(), "maps", &maps) == 0 && *buffer_text(&maps));
    for (char *rest = (char *)maps.data, *line; (line = strsep(&rest, "\n"));) {
        if (strtoull(line, NULL, 16) == (uintptr_t)copy)
            buffer_printf(&edited, "%.*s %s\n", (int)strcspn(line, " "), line, backing);
        else
            buffer_printf(&edited, "%s\n", line);
    }
    require(*buffer_text(&edited));
    require(rundown_parse_mappings(modules, getpid(), (char *)edited.data, facts) == 0);
    return &facts->mappings.items[array_rank(&facts->mappings, (uintptr_t)copy) - 1];
}

#define ANONYMOUS "r-xp 00000000 00:00 0"

static void any_memory_that_matches_is_the_files(void **state)
{
    (void)state;
    static const char *const backings[] = {
        ANONYMOUS,
        "r-xp 00000000 00:00 0 [anon:text]",
        "r-xp 00000000 00:10 77 /anon_hugepage (deleted)",
        "r-xp 00200000 00:2f 77 /dev/hugepages/libhugetlbfs.tmp.a1B2c3 (deleted)",
        "r-xs 00000000 00:2f 77 /dev/hugepages/elflink-uid-0/large_64_1",
        "r-xs 00000000 00:10 0 /SYSV00000000 (deleted)",
    };
    for (size_t i = 0; i < COUNT_OF(backings); i++) {
        const struct mapping *text = read_as(backings[i]);
        assert_true(text->is_moved_text && text->end - text->start == copy_size);
        assert_ptr_equal(text->module, text[-1].module);
        assert_int_equal(text->bias, bias);
        assert_int_equal(text->offset, text[-1].offset + (text->start - text[-1].start));
    }
}

static void a_breakpoint_is_allowed_but_other_code_is_not(void **state)
{
    (void)state;
    copy[100] ^= 0xff;
    assert_true(read_as(ANONYMOUS)->is_moved_text);
    for (size_t i = copy_size - 64; i < copy_size; i++)
        copy[i] ^= 0xff;
    const struct mapping *other = read_as(ANONYMOUS);
    assert_int_equal(other->module->kind, MODULE_GENERATED);
    /* It is looked at again, in case the copy was not finished. */
    assert_int_equal(other->displaced.inode, other[-1].module->inode);
}

static void count(void *context, const struct mapping *mapping)
{
    assert_true(mapping->is_moved_text);
    ++*(int *)context;
}

/* A process that had `file` at the copy's place since time 10, and the copy since 20. */
static struct process *process_with_copy(const struct mapping *text, struct module *file)
{
    static struct module anonymous = {.references = 1, .kind = MODULE_GENERATED};
    struct process *process = process_create(1);
    struct mapping mapping = {text->start, text->end, .bias = text->bias, .module = file};
    require(process && process_map(process, &mapping, 10) == 0);
    mapping = (struct mapping){text->start, text->end, .module = &anonymous};
    require(process_map(process, &mapping, 20) == 0);
    return process;
}

static void only_the_file_that_was_displaced_is_put_back(void **state)
{
    (void)state;
    const struct mapping *text = read_as(ANONYMOUS);
    static struct module other = {.references = 1, .inode = 1};
    struct process *processes[] = {process_with_copy(text, text->module),
                                   process_with_copy(text, text->module),
                                   process_with_copy(text, &other)};
    processes[1]->mappings.items[0].sampled = true;
    /* Tables from before the copy hold, unless one has had it as generated code. */
    static const uint64_t since[] = {10, 30, 20};
    int restored = 0;
    for (size_t i = 0; i < COUNT_OF(processes); i++) {
        process_restore_moved_text(processes[i], facts, 30, count, &restored);
        const struct mapping *mapping = process_find_mapping(processes[i], text->start);
        assert_int_equal(mapping->module == text->module, i < 2);
        assert_int_equal(mapping->since, since[i]);
        process_destroy(processes[i]);
    }
    assert_int_equal(restored, 2);
}

static int build(void **state)
{
    (void)state;
    program_build_large("large.so", "");
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        copy_test(any_memory_that_matches_is_the_files),
        copy_test(a_breakpoint_is_allowed_but_other_code_is_not),
        copy_test(only_the_file_that_was_displaced_is_put_back),
    };
    return cmocka_run_group_tests(tests, build, NULL);
}
