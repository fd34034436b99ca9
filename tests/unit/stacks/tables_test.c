/* The kernel's maps are arrays here, and are searched as BPF searches them. */
#define kernel_write_rows fake_write_rows
#define kernel_write_mappings fake_write_mappings
#define kernel_set_table fake_set_table
#define kernel_remove_table fake_remove_table
#include "stacks/tables.c" /* NOLINT(bugprone-suspicious-include): to call the fakes */

#include "os/clock.h"
#include "support/programs.h"

#define MAX_ROWS (1 << 20)
#define MAX_MAPPINGS 4096
#define BIAS 0x7f0000000000ull
#define IN_BODY 20

static struct {
    struct rs_row rows[MAX_ROWS];
    struct rs_mapping mappings[MAX_MAPPINGS];
    struct rs_table tables[3]; /* by PID */
} maps;

int kernel_write_rows(struct kernel *kernel, uint32_t first, const struct rs_row *rows,
                      size_t count)
{
    (void)kernel;
    memcpy(&maps.rows[first], rows, count * sizeof(*rows));
    return 0;
}

int kernel_write_mappings(struct kernel *kernel, uint32_t first, const struct rs_mapping *mappings,
                          size_t count)
{
    (void)kernel;
    memcpy(&maps.mappings[first], mappings, count * sizeof(*mappings));
    return 0;
}

int kernel_set_table(struct kernel *kernel, pid_t pid, const struct rs_table *table)
{
    (void)kernel;
    maps.tables[pid] = *table;
    return 0;
}

void kernel_remove_table(struct kernel *kernel, pid_t pid)
{
    (void)kernel;
    maps.tables[pid] = (struct rs_table){0};
}

static struct {
    struct budget budget;
    struct binary_cache binaries;
    struct workers *workers;
    struct module_cache *modules;
    int procfs;
    struct tables tables;
    struct process *processes[3];
    struct rows whole;
    uint64_t first;
    uint64_t now;
} world;

static void begin(uint32_t rows, uint32_t mappings)
{
    memset(&maps, 0, sizeof(maps));
    memset(&world, 0, sizeof(world));
    program_build_large("large", "");
    world.first = program_address("large", "function_0");
    world.now = 1000 * NS_PER_SECOND;
    world.budget.limit = SIZE_MAX / 2;
    world.binaries = (struct binary_cache){.budget = &world.budget, .limit = 4 << 20};
    world.procfs = scratch_open(".");
    require(workers_create(WORKERS_PATIENCE_NS, &world.workers) == 0 &&
            module_cache_create(world.procfs, world.workers, &world.modules) == 0 &&
            tables_init(&world.tables, NULL,
                        &(struct kernel_options){.rows = rows, .mappings = mappings}) == 0);

    struct path path = scratch_path("large");
    AUTO_CLOSE int fd = scratch_open("large");
    CLEANUP(cfi_deinit) struct cfi cfi = {0};
    struct stat status;
    require(cfi_init(&cfi, &(struct elf_origin){fd, -1, "", NULL}) == 0 &&
            rows_init(&world.whole, &cfi) == 0 && fstat(fd, &status) == 0);
    struct procfs_mapping range = {
        BIAS, BIAS + (uint64_t)status.st_size, 0, status.st_dev, status.st_ino, path.text};
    struct module *module =
        module_cache_get(world.modules, &(struct module_request){1, clock_now(), &range, true});
    struct mapping mapping = mapping_make(&range, module);
    for (pid_t pid = 1; pid <= 2; pid++) {
        world.processes[pid] = process_create(pid);
        require(process_map(world.processes[pid], &mapping, 1) == 0);
    }
    module_release(module);
}

static int end(void **state)
{
    (void)state;
    process_destroy(world.processes[1]);
    tables_deinit(&world.tables);
    process_destroy(world.processes[2]);
    rows_deinit(&world.whole);
    module_cache_destroy(world.modules);
    workers_destroy(world.workers);
    binary_cache_deinit(&world.binaries);
    return close(world.procfs);
}

static uint64_t address_of(unsigned function, unsigned offset)
{
    return BIAS + world.first + (uint64_t)function * PROGRAM_LARGE_STEP + offset;
}

static void sample(pid_t pid, unsigned function)
{
    struct process *process = world.processes[pid];
    uint64_t address = address_of(function, IN_BODY);
    struct mapping *mapping = process_find_mapping(process, address);
    binary_attach(&world.binaries, mapping->module, ++world.now);
    if (!tables_cover(mapping, address, &(struct address_range){0}))
        tables_note_frame(&world.tables, process, mapping, address, world.now);
    tables_update(&world.tables, process);
}

static uint32_t search_rows(const struct rs_row *rows, size_t count, uint64_t key)
{
    struct {
        const struct rs_row *items;
        size_t count;
    } list = {rows, count};
    return rows[MAX(array_rank(&list, key), 1) - 1].rule;
}

/* Whether the kernel has a rule of its own for the address. Fails if that is wrong. */
static bool is_walked(pid_t pid, unsigned function, unsigned offset)
{
    uint64_t address = address_of(function, offset);
    const struct rs_table *table = &maps.tables[pid];
    const struct rs_mapping *all = &maps.mappings[table->first_mapping];
    uint32_t rule = RS_RULE_COMPLEX;
    for (const struct rs_mapping *entry = all; entry < all + table->mapping_count; entry++) {
        require(entry == all || entry[-1].end <= entry->start);
        if (address >= entry->start && address < entry->end)
            rule = search_rows(&maps.rows[entry->first_row], entry->row_count,
                               address - entry->row_base);
    }
    if (rule == RS_RULE_COMPLEX)
        return false;
    assert_int_equal(rule, search_rows(world.whole.list.items, world.whole.list.count,
                                       address - BIAS - world.whole.base));
    return true;
}

static unsigned count_walked(pid_t pid, unsigned offset)
{
    unsigned count = 0;
    for (unsigned function = 0; function < PROGRAM_LARGE_COUNT; function++)
        count += is_walked(pid, function, offset);
    return count;
}

static void pieces_serve_every_process_and_become_whole_with_room(void **state)
{
    (void)state;
    begin(MAX_ROWS, MAX_MAPPINGS);
    sample(1, 100);
    sample(1, 10000);
    assert_in_range(count_walked(1, 0), 2, PROGRAM_LARGE_COUNT / 10);
    sample(2, 100);
    assert_true(is_walked(2, 10000, 0));
    sample(1, 19000);
    for (unsigned offset = 0; offset < PROGRAM_LARGE_STEP; offset += 5)
        assert_int_equal(count_walked(1, offset) + count_walked(2, offset),
                         2 * PROGRAM_LARGE_COUNT);
}

static void a_known_range_gives_the_same_answers_as_a_search(void **state)
{
    (void)state;
    begin(MAX_ROWS, MAX_MAPPINGS);
    sample(1, 100);
    sample(1, 10000);
    const struct mapping *mapping = process_find_mapping(world.processes[1], address_of(0, 0));
    struct address_range upwards = {0};
    struct address_range downwards = {0};
    unsigned covered = 0;
    for (unsigned function = 0; function < PROGRAM_LARGE_COUNT; function++) {
        uint64_t low = address_of(function, 0);
        uint64_t high = address_of(PROGRAM_LARGE_COUNT - function, 0) - 1;
        covered += tables_cover(mapping, low, &(struct address_range){0});
        assert_int_equal(tables_cover(mapping, low, &upwards),
                         tables_cover(mapping, low, &(struct address_range){0}));
        assert_int_equal(tables_cover(mapping, high, &downwards),
                         tables_cover(mapping, high, &(struct address_range){0}));
    }
    assert_in_range(covered, 2, PROGRAM_LARGE_COUNT / 10);
}

static void idle_rows_give_way_and_leave_every_table(void **state)
{
    (void)state;
    begin(16000, MAX_MAPPINGS);
    sample(2, 0);
    sample(2, 500);
    for (unsigned function = 0; function < PROGRAM_LARGE_COUNT * 3 / 4; function += 100)
        sample(1, function);
    assert_false(is_walked(1, 14900, IN_BODY));
    assert_true(is_walked(2, 500, IN_BODY));

    world.now += 10 * NS_PER_SECOND;
    sample(1, 0);
    sample(1, 19000);
    assert_false(is_walked(1, 19000, IN_BODY) || is_walked(2, 500, IN_BODY));
    usleep(1050000);
    tables_sweep(&world.tables, &world.binaries);
    world.now += 2 * NS_PER_SECOND;
    for (unsigned function = 19000; function < PROGRAM_LARGE_COUNT; function += 100)
        sample(1, function);
    assert_true(is_walked(1, 19000, IN_BODY) && is_walked(1, 0, IN_BODY));
    assert_true(count_walked(1, IN_BODY) > count_walked(2, IN_BODY) && is_walked(2, 0, IN_BODY));
    /* Only after many misses are prologues left out. */
    assert_true(is_walked(1, 0, 5) && !is_walked(1, 19000, 5));
}

static void a_burst_of_new_pieces_never_leaves_a_process_without_a_table(void **state)
{
    (void)state;
    begin(60000, 256);
    for (unsigned function = 0; function < PROGRAM_LARGE_COUNT; function += 100) {
        sample(1, function);
        assert_true(is_walked(1, 0, IN_BODY));
    }
    assert_false(is_walked(1, 19900, IN_BODY));
    usleep(1050000);
    tables_sweep(&world.tables, &world.binaries);
    sample(1, 0);
    assert_true(is_walked(1, 19900, IN_BODY));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(pieces_serve_every_process_and_become_whole_with_room, end),
        cmocka_unit_test_teardown(a_known_range_gives_the_same_answers_as_a_search, end),
        cmocka_unit_test_teardown(idle_rows_give_way_and_leave_every_table, end),
        cmocka_unit_test_teardown(a_burst_of_new_pieces_never_leaves_a_process_without_a_table,
                                  end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
