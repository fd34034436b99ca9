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

#ifdef __aarch64__
#define MACROS                                                       \
    ".macro call to\nbl \\to\n.endm\n.macro jmp to\nb \\to\n.endm\n" \
    ".macro jnz to\nb.ne \\to\n.endm\n"
#else
#define MACROS ""
#endif

static void other_labels_are_known_by_how_they_are_reached(void **state)
{
    (void)state;
    build(MACROS ".globl kernel\nkernel: call helper\n"
                 "fallen_into: jnz done\njmp check\n"
                 "body: nop\ncheck: jnz body\nret\n"
                 "done: jnz helper\nnop\n"
                 "helper: nop\n.p2align 4\ninner: jnz inner\ncall helper\nnop\n"
                 "after_last_call: ret\n"
                 "by_pointer: jnz by_pointer\nits_end: ret\n");
    static const char *const labels[] = {"fallen_into", "body", "check", "done"};
    for (size_t i = 0; i < COUNT_OF(labels); i++)
        check(labels[i], "kernel", false);
    check("helper", "helper", false);
    check("inner", "helper", false);
    check("after_last_call", "after_last_call", true);
    check("its_end", "by_pointer", true);
}

static void a_piece_takes_in_the_whole_function_of_its_labels(void **state)
{
    (void)state;
    CLEANUP(buffer_deinit) struct buffer source = {0};
    buffer_put_text(&source, ".globl kernel\nkernel: nop\n");
    for (int i = 0; i < 2000; i++)
        buffer_printf(&source, "kernel.row%d: nop\n", i);
    build(buffer_text(&source));
    check("kernel.row1999", "kernel", false);

    /* Each label is reached only from the one after it. */
    source.size = 0;
    buffer_put_text(&source, MACROS ".globl kernel\nkernel: jmp row2000\nrow0: ret\n");
    for (int i = 1; i <= 2000; i++)
        buffer_printf(&source, "row%d: jmp row%d\n", i, i - 1);
    build(buffer_text(&source));
    check("row1000", "kernel", false);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(labels_are_known_by_their_names),
        cmocka_unit_test(other_labels_are_known_by_how_they_are_reached),
        cmocka_unit_test(the_parts_that_compilers_make_are_functions),
        cmocka_unit_test(a_piece_takes_in_the_whole_function_of_its_labels),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
