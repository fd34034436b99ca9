#include "support/programs.h"
#include "symbols/elf_symbols.h"

static void build(const char *source)
{
    scratch_write_text("code.s", source);
    scratch_run("gcc -shared -nostdlib -Wa,-L -Wl,-z,noexecstack,--discard-none code.s -o code.so");
}

/* The code at `place` must be of `function`, in the whole table and in the smallest piece. */
static void check(const char *place, const char *function, bool is_doubtful)
{
    uint64_t address = program_address("code.so", place);
    AUTO_CLOSE int fd = scratch_open("code.so");
    CLEANUP(symbol_sources_deinit) struct symbol_sources sources;
    CLEANUP(symbol_table_deinit) struct symbol_table whole = {0};
    CLEANUP(symbol_table_deinit) struct symbol_table piece = {0};
    require(symbol_sources_init(&sources, &(struct elf_origin){fd, -1, "", NULL}) == 0 &&
            elf_symbols_load_whole(&whole, &sources, fd) == 0);
    symbol_sources_split(&sources, 1);
    require(elf_symbols_load_piece(&piece, &sources, fd, address) == 0);
    const struct symbol *found[] = {symbol_table_find(&whole, address),
                                    symbol_table_find(&piece, address)};
    require(found[0] && found[1]);
    assert_string_equal(symbol_name(&whole, found[0]), function);
    for (size_t i = 0; i < COUNT_OF(found); i++) {
        assert_int_equal(found[i]->start, program_address("code.so", function));
        assert_int_equal((found[i]->flags & SYMBOL_DOUBTFUL) != 0, is_doubtful);
    }
}

static void labels_are_known_by_their_names(void **state)
{
    (void)state;
    build(".globl kernel\nkernel: nop\nkernel.rows: nop\n\"..@12.x\": nop\n.Lkept: nop\n"
          "kernel.a.b: ret\n"
          "kernel.end: \"..@13.end\":\n.globl hidden_one\n.hidden hidden_one\nhidden_one: nop\n"
          "hidden_one.loop: ret\n"
          "helper: nop\nhelper.loop: ret\n"
          "string.length: ret\n");
    check("kernel.rows", "kernel", false);
    check("..@12.x", "kernel", false);
    check(".Lkept", "kernel", false);
    check("kernel.a.b", "kernel", false);
    check("kernel.end", "hidden_one", false);
    check("hidden_one.loop", "hidden_one", false);
    check("helper.loop", "helper", true);
    check("string.length", "string.length", true);
}

/* GCC gives a function's parts a type, and clang at least a size. */
static void the_parts_that_compilers_make_are_functions(void **state)
{
    (void)state;
    build(".globl parse\nparse: nop\n"
          ".type parse.part.0, @function\nparse.part.0: nop\n"
          "parse.cold: ret\n.size parse.cold, . - parse.cold\n");
    check("parse.part.0", "parse.part.0", false);
    check("parse.cold", "parse.cold", false);
}

static void a_piece_reaches_back_to_the_function_of_its_labels(void **state)
{
    (void)state;
    CLEANUP(buffer_deinit) struct buffer source = {0};
    buffer_put_text(&source, ".globl kernel\nkernel: nop\n");
    for (int i = 0; i < 2000; i++)
        buffer_printf(&source, "kernel.row%d: nop\n", i);
    build(buffer_text(&source));
    check("kernel.row1999", "kernel", false);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(labels_are_known_by_their_names),
        cmocka_unit_test(the_parts_that_compilers_make_are_functions),
        cmocka_unit_test(a_piece_reaches_back_to_the_function_of_its_labels),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
