/* The table of a stripped Go program, against the DWARF of the same program unstripped. */
#include "runtimes/go/lines.h"

#include <inttypes.h>

#include "support/test.h"

#define STRIDE 37

struct program {
    int fd;
    struct elf_file file;
    struct go_table table;
    uint64_t end;             /* of its code */
    struct extra_lines lines; /* of the function in hand */
};

static void build(void)
{
    scratch_need("Go", "command -v go");
    scratch_write_text("main.go", "package main\nfunc main() { println(1) }\n");
    scratch_run("test -e bare || { GOCACHE=$PWD/cache go build -o whole main.go && "
                "strip -o bare whole; }");
}

static int program_init(struct program *program, const char *name)
{
    *program = (struct program){.fd = scratch_open(name)};
    require(elf_file_open(&program->file, program->fd) == 0);
    struct go_table *table = &program->table;
    if (go_table_locate(table, &program->file) || !go_lines_locate(table, &program->file))
        return -1;
    CLEANUP(go_reader_deinit) struct go_reader reader;
    go_reader_init(&reader, table, program->fd);
    struct go_function last;
    if (go_reader_function(&reader, table->function_count - 1, &last))
        program->end = last.start + last.size;
    return 0;
}

static void program_deinit(struct program *program)
{
    extra_lines_deinit(&program->lines);
    elf_file_close(&program->file);
    cleanup_close(&program->fd);
}

static size_t find_scopes(struct program *program, uint64_t address, struct extra_scope *scopes)
{
    if (address - program->lines.start >= program->lines.size) {
        extra_lines_deinit(&program->lines);
        program->lines = (struct extra_lines){0};
        require(go_lines_read(&program->table, program->fd, address, &program->lines) == 0);
    }
    return extra_lines_find(&program->lines, address, scopes);
}

/* One answer of the symbolizer, leaf first, as `name file:line;`. */
static void take_expected(char **rest, struct buffer *out)
{
    for (const char *name; (name = strsep(rest, "\n")) && *name;) {
        char *place = strsep(rest, "\n");
        require(place && strrchr(place, ':'));
        *strrchr(place, ':') = 0;
        const char *abi = strstr(name, ".abi0");
        buffer_put(out, name, abi ? (size_t)(abi - name) : strlen(name));
        buffer_printf(out, " %s;", basename(place));
    }
}

static void lines_agree_with_llvm_symbolizer(void **state __attribute__((unused)))
{
    build();
    scratch_need("llvm-symbolizer", "llvm-symbolizer --version >/dev/null");
    CLEANUP(program_deinit) struct program program;
    require(program_init(&program, "bare") == 0);
    const struct go_table *table = &program.table;
    CLEANUP(buffer_deinit) struct buffer text = {0};
    for (uint64_t at = table->text; at < program.end; at += STRIDE)
        buffer_printf(&text, "0x%" PRIx64 "\n", at);
    scratch_write("addresses", text.data, text.size);
    scratch_run("llvm-symbolizer --no-demangle --inlines --obj=whole <addresses >answers");
    CLEANUP(buffer_deinit) struct buffer answers = {0};
    scratch_load("answers", &answers);

    char *rest = (char *)buffer_text(&answers);
    size_t compared = 0;
    size_t deep = 0;
    size_t wrappers = 0;
    for (uint64_t at = table->text; at < program.end; at += STRIDE) {
        CLEANUP(buffer_deinit) struct buffer expected = {0};
        CLEANUP(buffer_deinit) struct buffer found = {0};
        take_expected(&rest, &expected);
        struct extra_scope scopes[EXTRA_MAX_SCOPES];
        size_t count = find_scopes(&program, at, scopes);
        /* DWARF lacks some generated code and its inlined calls, and spells [...] out. */
        wrappers += count && scopes[count - 1].is_wrapper;
        if (!count || scopes[count - 1].is_wrapper || strpbrk(buffer_text(&expected), "<[?"))
            continue;
        for (size_t i = 0; i < count; i++)
            buffer_printf(&found, "%s %s:%u;", scopes[i].name, basename(scopes[i].file),
                          scopes[i].line);
        assert_string_equal(buffer_text(&found), buffer_text(&expected));
        compared++;
        deep += count > 2;
    }
    assert_true(deep > 100);
    assert_in_range(wrappers, 10, compared / 10);
}

static void a_damaged_table_gives_texts_that_end(void **state __attribute__((unused)))
{
    build();
    CLEANUP(buffer_deinit) struct buffer bytes = {0};
    scratch_load("bare", &bytes);
    CLEANUP(program_deinit) struct program good;
    GElf_Shdr section;
    require(program_init(&good, "bare") == 0 &&
            elf_find_section(&good.file, ".gopclntab", &section));
    size_t found = 0;
    for (int round = 0; round < 20; round++) {
        for (int spot = 0; spot < 200; spot++)
            random_damage(bytes.data + section.sh_offset + 128, section.sh_size - 128);
        scratch_write("damaged", bytes.data, bytes.size);
        CLEANUP(program_deinit) struct program program;
        if (program_init(&program, "damaged"))
            continue;
        for (uint64_t at = good.table.text; at < good.end; at += 4 * STRIDE + round) {
            struct extra_scope scopes[EXTRA_MAX_SCOPES];
            for (size_t i = find_scopes(&program, at, scopes); i-- > 0; found++)
                assert_true(strlen(scopes[i].name) + strlen(scopes[i].file) < section.sh_size);
        }
    }
    assert_true(found > 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lines_agree_with_llvm_symbolizer),
        seeded_test(a_damaged_table_gives_texts_that_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
