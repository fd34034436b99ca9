/* Unwind data and symbols that are loaded in pieces give the same answers as a whole file's. */
#include <fcntl.h>
#include <link.h>

#include "runtimes/extra_formats.h"
#include "support/programs.h"
#include "symbols/demangle.h"
#include "symbols/elf_symbols.h"
#include "unwind/directory.h"
#include "unwind/rows.h"

/* The least, which gives the most edges. */
#define TINY 1

static bool same_rule(const struct cfi_rule *a, const struct cfi_rule *b)
{
    return a->kind == b->kind && a->number == b->number && a->offset == b->offset &&
           a->expression_size == b->expression_size &&
           (!a->expression_size || memcmp(a->expression, b->expression, a->expression_size) == 0);
}

/* As BPF searches. */
static uint32_t rule_at(const struct rows *rows, uint64_t address)
{
    return rows->list.items[array_rank(&rows->list, address - rows->base) - 1].rule;
}

struct loaded {
    struct cfi cfi;
    struct rows rows;
};

static void loaded_deinit(struct loaded *loaded)
{
    cfi_deinit(&loaded->cfi);
    rows_deinit(&loaded->rows);
}

static void compare_cfi_at(const struct loaded *whole, const struct loaded *piece, uint64_t address)
{
    if (address < piece->cfi.range.start || address > piece->cfi.range.end)
        return;
    if (address < piece->cfi.range.end)
        assert_int_equal(rule_at(&piece->rows, address), rule_at(&whole->rows, address));
    for (uint64_t back = 1; back <= MIN(address, 1u << 20); back *= 4)
        assert_int_equal(cfi_function_starts_between(&piece->cfi, address - back, address),
                         cfi_function_starts_between(&whole->cfi, address - back, address));
    struct cfi_row ours;
    struct cfi_row theirs;
    bool found = cfi_find_row(&whole->cfi, address, &theirs);
    assert_int_equal(cfi_find_row(&piece->cfi, address, &ours), found);
    if (!found)
        return;
    assert_true(ours.start == theirs.start && ours.signal_frame == theirs.signal_frame &&
                same_rule(&ours.cfa, &theirs.cfa));
    for (size_t i = 0; i < RS_REG_COUNT; i++)
        assert_true(same_rule(&ours.registers[i], &theirs.registers[i]));
}

/* Fails at a difference. Returns how many pieces there were. */
static size_t pieces_compare_cfi(const struct elf_origin *origin, size_t piece_size)
{
    CLEANUP(loaded_deinit) struct loaded whole = {0};
    CLEANUP(cfi_directory_deinit) struct cfi_directory directory;
    require(cfi_directory_init(&directory, origin) == 0 &&
            cfi_directory_split(&directory, origin->fd, piece_size) == 0 &&
            cfi_init(&whole.cfi, origin) == 0 && rows_init(&whole.rows, &whole.cfi) == 0);
    size_t count = 0;
    for (uint64_t start = 0; start != UINT64_MAX; count++) {
        CLEANUP(loaded_deinit) struct loaded piece = {0};
        require(cfi_directory_load_piece(&directory, origin->fd, start, &piece.cfi) == 0 &&
                rows_init(&piece.rows, &piece.cfi) == 0 && piece.cfi.range.start == start);
        uint64_t end = piece.cfi.range.end;
        compare_cfi_at(&whole, &piece, start);
        compare_cfi_at(&whole, &piece, end - 1);
        compare_cfi_at(&whole, &piece, end);
        size_t rank = array_rank(&whole.cfi.functions, start);
        for (size_t i = rank ? rank - 1 : 0; i < array_rank(&whole.cfi.functions, end); i++) {
            const struct cfi_function *function = &whole.cfi.functions.items[i];
            compare_cfi_at(&whole, &piece, function->start);
            compare_cfi_at(&whole, &piece, function->start + function->size / 2);
            compare_cfi_at(&whole, &piece, function->start + function->size);
        }
        start = end;
    }
    return count;
}

struct symbol_comparison {
    int fd;
    struct symbol_sources sources;
    struct symbol_table whole;
    struct symbol_table piece;
    struct address_range range;
};

static void symbol_comparison_deinit(struct symbol_comparison *comparison)
{
    symbol_sources_deinit(&comparison->sources);
    symbol_table_deinit(&comparison->whole);
    symbol_table_deinit(&comparison->piece);
}

static void compare_symbols_at(const struct symbol_comparison *comparison, uint64_t address)
{
    if (!address_range_has(comparison->range, address))
        return;
    const struct symbol *theirs = symbol_table_find(&comparison->whole, address);
    const struct symbol *ours = symbol_table_find(&comparison->piece, address);
    assert_int_equal(ours != NULL, theirs != NULL);
    if (!ours || !theirs)
        return;
    assert_true(ours->start == theirs->start && ours->flags == theirs->flags);
    const char *expected = symbol_name(&comparison->whole, theirs);
    char text[DEMANGLE_MAX_LENGTH + 2];
    size_t size = symbol_sources_read_strings(&comparison->sources, comparison->fd, ours->name,
                                              text, strlen(expected) + 1);
    text[symbol_sources_name_length(&comparison->sources, ours->name, text, size)] = 0;
    assert_string_equal(text, expected);
}

static size_t pieces_compare_symbols(const struct elf_origin *origin, size_t piece_size)
{
    CLEANUP(symbol_comparison_deinit) struct symbol_comparison comparison = {.fd = origin->fd};
    const struct symbol_table *whole = &comparison.whole;
    require(symbol_sources_init(&comparison.sources, origin) == 0 &&
            elf_symbols_load(&comparison.whole, origin) == 0);
    symbol_sources_split(&comparison.sources, piece_size);
    size_t count = 0;
    for (uint64_t start = 0; start != UINT64_MAX; start = comparison.range.end, count++) {
        symbol_table_deinit(&comparison.piece);
        require(elf_symbols_load_piece(&comparison.piece, &comparison.sources, origin->fd, start) ==
                0);
        comparison.range = splits_range(&comparison.sources.splits, start);
        compare_symbols_at(&comparison, start);
        compare_symbols_at(&comparison, comparison.range.end - 1);
        size_t rank = array_rank(&whole->symbols, start);
        for (size_t i = rank ? rank - 1 : 0; i < array_rank(&whole->symbols, comparison.range.end);
             i++) {
            const struct symbol *symbol = &whole->symbols.items[i];
            compare_symbols_at(&comparison, symbol->start);
            compare_symbols_at(&comparison, symbol->start + symbol->size);
        }
    }
    return count;
}

static void compare(const char *name, size_t least_cfi_pieces, size_t least_symbol_pieces)
{
    struct path path = scratch_path(name);
    AUTO_CLOSE int fd = scratch_open(name);
    struct elf_origin origin = {fd, -1, path.text, runtime_extra_formats};
    assert_in_range(pieces_compare_cfi(&origin, TINY), least_cfi_pieces, SIZE_MAX);
    assert_in_range(pieces_compare_symbols(&origin, TINY), least_symbol_pieces, SIZE_MAX);
}

static int compare_loaded(struct dl_phdr_info *loaded, size_t size, void *count)
{
    (void)size;
    const char *path = *loaded->dlpi_name ? loaded->dlpi_name : "/proc/self/exe";
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct elf_origin origin = {fd, -1, path, runtime_extra_formats};
    if (fd >= 0)
        *(size_t *)count +=
            MIN(pieces_compare_cfi(&origin, TINY), pieces_compare_symbols(&origin, TINY));
    return 0;
}

static void this_program_and_its_libraries(void **state)
{
    (void)state;
    size_t count = 0;
    dl_iterate_phdr(compare_loaded, &count);
    assert_true(count > 100);
}

/* Functions in several sections, with aliases, labels, gaps, nesting and missing unwind data. */
static void write_awkward_code(const char *name, const char *frame_section)
{
    CLEANUP(buffer_deinit) struct buffer code = {0};
    buffer_printf(&code, ".cfi_sections %s\n", frame_section);
    for (unsigned i = 0; i < 1500; i++) {
        buffer_printf(&code, ".section .text.%s,\"ax\"\n", random_below(4) ? "hot" : "unlikely");
        bool has_cfi = random_below(8);
        if (random_below(2))
            buffer_printf(&code, ".globl f%u\n", i);
        if (random_below(4) == 0)
            buffer_printf(&code, ".globl __a%u\n.type __a%u,@function\n.size __a%u,2\n__a%u:\n", i,
                          i, i, i);
        buffer_printf(&code, "f%u: %s\n.fill 4\n", i, has_cfi ? ".cfi_startproc" : "");
        if (has_cfi)
            buffer_printf(&code, "%s\n.cfi_def_cfa_offset %u\n",
                          random_below(9) ? "" : ".cfi_signal_frame", 16 + 8 * (i % 9));
        for (unsigned label = random_below(100) ? random_below(2) : 300; label > 0; label--)
            buffer_printf(&code, "in%u_%u: .fill 4\n", i, label);
        if (random_below(4))
            buffer_printf(&code, ".type f%u,@function\n.size f%u,.-f%u\n", i, i, i);
        buffer_printf(&code, "%s\n.fill %u\n", has_cfi ? ".cfi_endproc" : "",
                      4 * (unsigned)random_below(3));
    }
    scratch_write(name, code.data, code.size);
}

static void build_awkward(const char *frame_section, const char *flags)
{
    write_awkward_code("code.s", frame_section);
    scratch_run("gcc -shared -Wl,-z,noexecstack %s code.s -o code", flags);
}

static void with_and_without_a_sorted_table(void **state)
{
    (void)state;
    build_awkward(".eh_frame", "");
    compare("code", 30, 30);
    program_drop_section_headers("code");
    compare("code", 30, 10);
    build_awkward(".eh_frame", "-Wl,--no-eh-frame-hdr");
    compare("code", 30, 30);
}

static void a_table_that_is_not_sorted_is_not_used(void **state)
{
    (void)state;
    build_awkward(".eh_frame", "");
    CLEANUP(buffer_deinit) struct buffer bytes = {0};
    scratch_load("code", &bytes);
    AUTO_CLOSE int fd = scratch_open("code");
    CLEANUP(cfi_directory_deinit) struct cfi_directory directory;
    require(cfi_directory_init(&directory,
                               &(struct elf_origin){fd, -1, "", runtime_extra_formats}) == 0);
    const struct elf_span *table = &directory.eh_frame.table;
    require(table->size > 8000);
    memcpy(bytes.data + table->offset + 4000, bytes.data + table->offset, 800);
    scratch_write("code", bytes.data, bytes.size);
    compare("code", 30, 30);
}

static void in_a_debug_frame_however_it_is_kept(void **state)
{
    (void)state;
    build_awkward(".debug_frame", "");
    compare("code", 30, 30);
    static const char *const methods[] = {"zlib", "zlib-gnu"};
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        scratch_run("objcopy --only-keep-debug --compress-debug-sections=%s code code.debug && "
                    "objcopy -S --add-gnu-debuglink=code.debug code stripped",
                    methods[i]);
        compare("stripped", 30, 30);
    }
    scratch_need("zstd in objcopy", "objcopy --compress-debug-sections=zstd code packed");
    compare("packed", 30, 30);
}

static void in_mini_debug_info(void **state)
{
    (void)state;
    build_awkward(".eh_frame", "");
    scratch_run("objcopy --only-keep-debug code mini && xz -f mini && "
                "objcopy -S --add-section .gnu_debugdata=mini.xz code stripped");
    compare("stripped", 30, 60);
}

static void in_a_static_program_whose_stubs_have_resolvers(void **state)
{
    (void)state;
    program_build("static", "-static");
    compare("static", 20, 20);
}

static void in_go(void **state)
{
    (void)state;
    scratch_need("Go", "command -v go");
    scratch_write_text("main.go", "package main\nfunc main() { println(1) }\n");
    scratch_run("export GOCACHE=$PWD/cache; go build -o whole main.go && "
                "go build -ldflags='-s -w' -o bare main.go");
    compare("whole", 20, 20);
    compare("bare", 20, 20);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(this_program_and_its_libraries),
        seeded_test(with_and_without_a_sorted_table),
        seeded_test(a_table_that_is_not_sorted_is_not_used),
        seeded_test(in_a_debug_frame_however_it_is_kept),
        seeded_test(in_mini_debug_info),
        cmocka_unit_test(in_a_static_program_whose_stubs_have_resolvers),
        cmocka_unit_test(in_go),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
