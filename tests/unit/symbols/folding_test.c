#include <dlfcn.h>
#include <fcntl.h>

#include "support/programs.h"
#include "symbols/elf_symbols.h"

#define PRELUDE                                                                    \
    "#define BODY(step) (int n) { for (volatile int i = 0; i < n; i += step); }\n" \
    "#define KEPT __attribute__((noinline))\n"                                     \
    "#define ALIAS(name, of, ...) void name(int) __attribute__((alias(#of), __VA_ARGS__));\n"

static void build(const char *language, const char *flags, const char *source)
{
    scratch_write_text("source", source);
    /* A linker folds no function that another file could replace. */
    scratch_run("gcc -O2 -shared -fPIC -Wl,-Bsymbolic -nostdlib -ffunction-sections -x %s source "
                "%s -o code.so",
                language, flags);
}

static void check_shown(const char *symbol, const char *expected)
{
    AUTO_CLOSE int fd = scratch_open("code.so");
    CLEANUP(symbol_table_deinit) struct symbol_table table = {0};
    require(elf_symbols_load(&table, &(struct elf_origin){fd, -1, "", NULL}) == 0);
    const struct symbol *found = symbol_table_find(&table, program_address("code.so", symbol));
    require(found);
    CLEANUP(buffer_deinit) struct buffer shown = {0};
    buffer_put_text(&shown, ">");
    symbol_put_name(&table, found, &shown);
    assert_string_equal(buffer_text(&shown) + 1, expected);
}

static void check_linker_folding(const char *flags)
{
    build("c", flags,
          PRELUDE "void idle BODY(1) void busy_one BODY(1)\n"
                  "void a BODY(2) void b BODY(2) void c BODY(2)\n"
                  "void parse BODY(3) void parse_all BODY(3)\n"
                  "void add64 BODY(4) void add_v2 BODY(4)\n"
                  "void alone BODY(5)\n");
    check_shown("busy_one", "idle [folded with busy_one]");
    check_shown("c", "a [folded with others]");
    check_shown("parse_all", "parse [folded with parse_all]");
    check_shown("add_v2", "add64 [folded with add_v2]");
    check_shown("alone", "alone");
}

static void lld_folds(void **state)
{
    (void)state;
    program_need_linker("lld");
    check_linker_folding("-fuse-ld=lld -fno-ipa-icf -Wl,--icf=all");
    scratch_run("objcopy -R .comment code.so");
    check_shown("busy_one", "idle [folded with busy_one]");
}

static void gold_folds(void **state)
{
    (void)state;
    program_need_linker("gold");
    check_linker_folding("-fuse-ld=gold -fno-ipa-icf -Wl,--icf=all");
}

static void gcc_folds_static_functions(void **state)
{
    (void)state;
    build("c", "-fuse-ld=bfd -fno-semantic-interposition",
          PRELUDE "static KEPT void idle BODY(1) static KEPT void busy_one BODY(1)\n"
                  "KEPT void global BODY(2) static KEPT void local BODY(2)\n"
                  "void run(int n) { idle(n); busy_one(n); global(n); local(n); }\n");
    check_shown("busy_one", "idle [folded with busy_one]");
    check_shown("local", "global [folded with local]");
}

static void gnu_ld_leaves_every_alias_plain(void **state)
{
    (void)state;
    build("c", "-fuse-ld=bfd",
          PRELUDE "void real BODY(1) ALIAS(other, real)\n"
                  "#pragma GCC visibility push(hidden)\n"
                  "void inner BODY(2) ALIAS(second, inner)\n");
    check_shown("other", "real");
    check_shown("second", "inner");
}

static void aliases_of_the_usual_kinds_stay_plain_beside_folding(void **state)
{
    (void)state;
    program_need_linker("lld");
    scratch_write_text("versions", "V1 {}; V2 { local: older_stat; } V1;");
    build("c", "-fno-builtin -w -fuse-ld=lld -fno-ipa-icf -Wl,--icf=all,--version-script=versions",
          PRELUDE "void raise BODY(1) ALIAS(gsignal, raise, weak)\n"
                  "void __libc_fork BODY(2) ALIAS(fork, __libc_fork)\n"
                  "void __copy_avx BODY(3) ALIAS(__move_avx, __copy_avx)\n"
                  "void my_allocate BODY(4) ALIAS(malloc, my_allocate)\n"
                  "void open BODY(5) ALIAS(open64, open)\n"
                  "static void scan_impl BODY(6) ALIAS(scan, scan_impl)\n"
                  "void older_stat BODY(7) asm(\".symver older_stat, stat@V1\");\n"
                  "void glob_v2 BODY(8) asm(\".symver glob_v2, glob@@V2\");\n");
    static const char *const names[][2] = {{"gsignal", "raise"},         {"__libc_fork", "fork"},
                                           {"__move_avx", "__copy_avx"}, {"my_allocate", "malloc"},
                                           {"open64", "open"},           {"scan_impl", "scan"},
                                           {"older_stat", "stat"},       {"glob_v2", "glob"}};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        check_shown(names[i][0], names[i][1]);
}

static void cxx_functions_differ_by_the_names_that_are_shown(void **state)
{
    (void)state;
    program_need_linker("lld");
    build("c++", "-fuse-ld=lld -fno-ipa-icf -Wl,--icf=all -fabi-compat-version=2",
          PRELUDE "struct A { A(int); void getI(int), getJ(int); }; A::A BODY(1)\n"
                  "void A::getI BODY(2) void A::getJ BODY(2)\n"
                  "template <class T> void run BODY(3)\n"
                  "template void run<int>(int); template void run<long>(int);\n"
                  "void over BODY(4) void over(signed n, int) { for (volatile int i = 0; i < n; "
                  "i += 4); }\n"
                  "template <class... T> void pack BODY(5) template void pack<A, int>(int);\n");
    check_shown("_ZN1AC2Ei", "A::A");
    check_shown("_ZN1A4getJEi", "A::getI [folded with A::getJ]");
    check_shown("_Z3runIlEvi", "run<int> [folded with run<long>]");
    assert_int_equal(program_address("code.so", "_Z4overi"),
                     program_address("code.so", "_Z4overii"));
    check_shown("_Z4overii", "over");
    assert_int_equal(program_address("code.so", "_Z4packII1AiEEvi"),
                     program_address("code.so", "_Z4packIJ1AiEEvi"));
    check_shown("_Z4packIJ1AiEEvi", "pack<A, int>");
}

static void copies_of_one_rust_function_are_not_twins(void **state)
{
    (void)state;
    CLEANUP(buffer_deinit) struct buffer source = {0};
    buffer_put_text(&source, ".macro at name\n.type \\name, @function\n.size \\name, 4\n\\name:\n"
                             ".endm\n");
    for (int i = 0; i < 2 * SYMBOL_MAX_TWINS; i++)
        buffer_printf(&source, "at _ZN3vec4grow17h0123456789abcd%02xE\n", i);
    buffer_put_text(&source, ".fill 4\nat _ZN3app4idle17h0123456789abcdefE\n"
                             "at _RNvCs1_3app8busy_one\n.fill 4\n");
    build("assembler", "-Wl,-z,noexecstack", buffer_text(&source));
    check_shown("_ZN3vec4grow17h0123456789abcd00E", "vec::grow");
    check_shown("_RNvCs1_3app8busy_one", "app::busy_one [folded with app::idle]");
}

static void the_c_library_has_only_aliases(void **state)
{
    (void)state;
    Dl_info library;
    require(dladdr(dlsym(RTLD_DEFAULT, "getpid"), &library));
    AUTO_CLOSE int fd = open(library.dli_fname, O_RDONLY | O_CLOEXEC);
    AUTO_CLOSE int root = open("/", O_RDONLY | O_CLOEXEC);
    CLEANUP(symbol_table_deinit) struct symbol_table table = {0};
    require(elf_symbols_load(&table, &(struct elf_origin){fd, root, library.dli_fname, NULL}) == 0);
    assert_in_range(table.symbols.count, 1000, SIZE_MAX);
    /* GCC may fold a few of its static functions. */
    assert_in_range(table.twins.count, 0, table.symbols.count / 500);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lld_folds),
        cmocka_unit_test(gold_folds),
        cmocka_unit_test(gcc_folds_static_functions),
        cmocka_unit_test(gnu_ld_leaves_every_alias_plain),
        cmocka_unit_test(aliases_of_the_usual_kinds_stay_plain_beside_folding),
        cmocka_unit_test(cxx_functions_differ_by_the_names_that_are_shown),
        cmocka_unit_test(copies_of_one_rust_function_are_not_twins),
        cmocka_unit_test(the_c_library_has_only_aliases),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
