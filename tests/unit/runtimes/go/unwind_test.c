#include "runtimes/extra_formats.h"
#include "runtimes/go/table.h"
#include "support/test.h"
#include "symbols/elf_symbols.h"
#include "unwind/rows.h"

static void build(void)
{
    scratch_need("Go", "command -v go");
    scratch_write_text("main.go", "package main\nfunc main() { println(1) }\n");
    scratch_run("test -e bare || { GOCACHE=$PWD/cache go build -o whole main.go && "
                "GOCACHE=$PWD/cache go build -ldflags='-s -w' -o bare main.go; }");
}

static void load(const char *name, struct cfi *cfi, struct symbol_table *symbols)
{
    AUTO_CLOSE int fd = scratch_open(name);
    struct elf_origin origin = {
        .fd = fd, .root = -1, .path = name, .formats = runtime_extra_formats};
    assert_int_equal(cfi_init(cfi, &origin), 0);
    assert_int_equal(elf_symbols_load(symbols, &origin), 0);
}

struct comparison {
    const struct cfi *dwarf;
    size_t rows;
};

static bool compare_row(void *context, const struct cfi_row *row)
{
    struct comparison *comparison = context;
    struct cfi_row theirs;
    if (row->cfa.number == RS_REG_SP && cfi_find_row(comparison->dwarf, row->end - 1, &theirs)) {
        assert_int_equal(row->cfa.offset, theirs.cfa.offset);
        comparison->rows++;
    }
    return true;
}

static void rows_agree_with_the_linkers_own_dwarf(void **state)
{
    (void)state;
    build();
    CLEANUP(cfi_deinit) struct cfi cfi = {0};
    CLEANUP(symbol_table_deinit) struct symbol_table symbols = {0};
    load("whole", &cfi, &symbols);
    struct cfi dwarf = {.sections[CFI_DEBUG_FRAME] = cfi.sections[CFI_DEBUG_FRAME]};
    assert_int_equal(cfi_index(&dwarf), 0);
    struct comparison comparison = {.dwarf = &dwarf};
    array_for_each(function, &cfi.functions)
        if (function->source == CFI_EXTRA)
            cfi_visit_rows(&cfi, function, compare_row, &comparison);
    array_free(&dwarf.functions);
    assert_true(comparison.rows > 3000);
}

static void a_damaged_table_gives_sorted_rows(void **state)
{
    (void)state;
    build();
    CLEANUP(buffer_deinit) struct buffer good = {0};
    scratch_load("bare", &good);
    AUTO_CLOSE int fd = scratch_open("bare");
    CLEANUP(elf_file_close) struct elf_file file = {0};
    GElf_Shdr table;
    require(elf_file_open(&file, fd) == 0 && elf_find_section(&file, ".gopclntab", &table));
    for (int round = 0; round < 30; round++) {
        for (int spot = 0; round && spot < 100; spot++)
            random_damage(good.data + table.sh_offset + 128, table.sh_size - 128);
        scratch_write("damaged", good.data, good.size);
        CLEANUP(cfi_deinit) struct cfi cfi = {0};
        CLEANUP(symbol_table_deinit) struct symbol_table symbols = {0};
        CLEANUP(rows_deinit) struct rows rows = {0};
        load("damaged", &cfi, &symbols);
        assert_int_equal(rows_init(&rows, &cfi), 0);
        for (size_t i = 1; i < rows.list.count; i++)
            assert_true(rows.list.items[i - 1].start < rows.list.items[i].start);
        assert_true(symbols.symbols.count > 100 && rows.list.count > 100);
    }
}

/* A program's bytes, and where its table is among them. */
struct forgery {
    struct buffer bytes;
    struct go_table table;
    uint64_t shift;
    struct cfi cfi;
    struct symbol_table symbols;
};

static void forgery_init(struct forgery *forgery)
{
    *forgery = (struct forgery){0};
    build();
    scratch_load("bare", &forgery->bytes);
    AUTO_CLOSE int fd = scratch_open("bare");
    CLEANUP(elf_file_close) struct elf_file file = {0};
    GElf_Shdr section;
    require(elf_file_open(&file, fd) == 0 && elf_find_section(&file, ".gopclntab", &section) &&
            go_table_locate(&forgery->table, &file) == 0);
    forgery->shift = section.sh_addr - section.sh_offset;
}

static uint8_t *forgery_at(const struct forgery *forgery, uint64_t address)
{
    return forgery->bytes.data + (address - forgery->shift);
}

static void forgery_load(struct forgery *forgery)
{
    scratch_write("forged", forgery->bytes.data, forgery->bytes.size);
    load("forged", &forgery->cfi, &forgery->symbols);
}

static void forgery_deinit(struct forgery *forgery)
{
    buffer_deinit(&forgery->bytes);
    cfi_deinit(&forgery->cfi);
    symbol_table_deinit(&forgery->symbols);
}

static void functions_that_share_endless_depths_take_little_room(void **state)
{
    (void)state;
    CLEANUP(forgery_deinit) struct forgery forgery;
    forgery_init(&forgery);
    const struct go_table *table = &forgery.table;
    memset(forgery_at(&forgery, table->depths_address), 2, table->depths_size);
    /* Every other function is the first, and now ends far away. */
    uint8_t *index = forgery_at(&forgery, table->functions_span.address);
    for (uint64_t i = 0; i + 2 < table->function_count; i += 2) {
        memmove(index + i * 8, index, 8);
        memset(index + i * 8 + 8, 0x7f, 4);
    }
    forgery_load(&forgery);
    assert_in_range(forgery.cfi.sections[CFI_EXTRA].size, table->depths_size,
                    4 * forgery.bytes.size);
}

static void names_with_no_end_are_cut(void **state)
{
    (void)state;
    CLEANUP(forgery_deinit) struct forgery forgery;
    forgery_init(&forgery);
    const struct go_table *table = &forgery.table;
    require(table->names_span.size > 4ull * GO_MAX_NAME);
    memset(forgery_at(&forgery, table->names_span.address), 'n', table->names_span.size);
    forgery_load(&forgery);
    assert_true(forgery.symbols.symbols.count > 100);
    assert_in_range(forgery.symbols.names.size, GO_MAX_NAME,
                    table->function_count * (GO_MAX_NAME + 1));
}

static void take_id(const char *name, struct buffer *out)
{
    AUTO_CLOSE int fd = scratch_open(name);
    CLEANUP(elf_summary_deinit) struct elf_summary summary;
    require(elf_summary_init(&summary, fd) == 0);
    struct cursor id = extra_find_id(runtime_extra_formats, &summary.notes);
    out->size = 0;
    buffer_printf(out, "%.*s\n", (int)cursor_left(&id), (const char *)id.at);
}

static void the_id_is_the_toolchains_even_in_a_debug_file(void **state)
{
    (void)state;
    build();
    scratch_run("go tool buildid whole > id && objcopy --only-keep-debug whole debug");
    CLEANUP(buffer_deinit) struct buffer expected = {0};
    CLEANUP(buffer_deinit) struct buffer id = {0};
    scratch_load("id", &expected);
    take_id("whole", &id);
    assert_string_equal(buffer_text(&id), buffer_text(&expected));
    take_id("debug", &id);
    assert_string_equal(buffer_text(&id), buffer_text(&expected));
}

static void a_loader_knows_only_the_formats_that_it_is_handed(void **state)
{
    (void)state;
    build();
    AUTO_CLOSE int fd = scratch_open("bare");
    struct elf_origin origin = {.fd = fd, .root = -1, .path = "bare"};
    CLEANUP(cfi_deinit) struct cfi cfi = {0};
    CLEANUP(symbol_table_deinit) struct symbol_table symbols = {0};
    require(cfi_init(&cfi, &origin) == 0 && elf_symbols_load(&symbols, &origin) == 0);
    assert_int_equal(cfi.functions.count + symbols.symbols.count, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_agree_with_the_linkers_own_dwarf),
        cmocka_unit_test(functions_that_share_endless_depths_take_little_room),
        cmocka_unit_test(names_with_no_end_are_cut),
        cmocka_unit_test(the_id_is_the_toolchains_even_in_a_debug_file),
        cmocka_unit_test(a_loader_knows_only_the_formats_that_it_is_handed),
        seeded_test(a_damaged_table_gives_sorted_rows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
