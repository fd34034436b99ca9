#include "support/test.h"
#include "symbols/table.h"

/* A hang fails the program, by SIGALRM. */
#define PATIENCE_SECONDS 10

static void add(struct symbol_table *table, uint64_t start, uint64_t size, unsigned flags,
                const char *name)
{
    require(symbol_table_add(table, start, size, flags, name, strlen(name)) == 0);
}

static const char *name_at(const struct symbol_table *table, uint64_t address)
{
    const struct symbol *symbol = symbol_table_find(table, address);
    return symbol ? symbol_name(table, symbol) : "";
}

static void the_name_that_people_know_wins(void **state)
{
    (void)state;
    static const struct {
        const char *name;
        unsigned flags;
    } best_last[] = {{"a", SYMBOL_GLOBAL | SYMBOL_UNSIZED},
                     {"b", 0},
                     {"__free", SYMBOL_GLOBAL},
                     {"cfree", SYMBOL_GLOBAL},
                     {"free", SYMBOL_GLOBAL}};
    CLEANUP(symbol_table_deinit) struct symbol_table table = {0};
    for (size_t i = 0; i < COUNT_OF(best_last); i++) {
        add(&table, 100, 10, best_last[i].flags, best_last[i].name);
        symbol_table_sort(&table);
        assert_string_equal(name_at(&table, 109), best_last[i].name);
    }
    assert_string_equal(name_at(&table, 99), "");
    assert_string_equal(name_at(&table, 110), "");
}

static void labels_reach_the_next_symbol_but_never_split_a_function(void **state)
{
    (void)state;
    CLEANUP(symbol_table_deinit) struct symbol_table table = {0};
    add(&table, 50, 1000, SYMBOL_UNSIZED, "label");
    add(&table, 100, 100, 0, "outer");
    add(&table, 105, 1000, SYMBOL_UNSIZED, "loop");
    add(&table, 110, 10, 0, "inner");
    add(&table, 150, 1000, SYMBOL_UNSIZED, "done");
    symbol_table_sort(&table);
    assert_string_equal(name_at(&table, 99), "label");
    assert_string_equal(name_at(&table, 105), "outer");
    assert_string_equal(name_at(&table, 119), "inner");
    assert_string_equal(name_at(&table, 150), "outer");
    assert_string_equal(name_at(&table, 200), "");
}

static void show(const char *name, unsigned flags, struct buffer *out)
{
    CLEANUP(symbol_table_deinit) struct symbol_table table = {0};
    add(&table, 1, 1, flags, name);
    alarm(PATIENCE_SECONDS);
    symbol_put_name(&table, table.symbols.items, out);
    alarm(0);
}

static const char *const NAMES[][2] = {
    {"_ZNSt6vectorIiSaIiEE9push_backERKi", "std::vector<int, std::allocator<int> >::push_back"},
    {"_ZN12_GLOBAL__N_18dispatchEv", "(anonymous namespace)::dispatch"},
    {"_ZZ1fIJicEEvDpT_ENKUlvE_clEv", "f<int, char>(int, char)::{lambda()#1}::operator()"},
    {"_ZNK1AcvT_IiEEv", "A::operator int<int>"},
    {"_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"},
    {"_ZN4core3ptr14drop$LT$u8$GT$17h0123456789abcdefE.llvm.123", "core::ptr::drop<u8>"},
    {"_RNvNtCs1234_7mycrate3foo3bar", "mycrate::foo::bar"},
    {"_RINvC1a1fFG_RL0_hEuE", "a::f::<for<'a> fn(&'a u8)>"},
    {"_RNvCs1xDGV85I1S7_1a7CFGnode", "a::CFGnode"},
    {"_Znot_mangled", "_Znot_mangled"},
    {"main", "main"},
};

static void names_are_demangled_and_appended(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(NAMES); i++) {
        CLEANUP(buffer_deinit) struct buffer out = {0};
        buffer_printf(&out, "%10000s", "");
        show(NAMES[i][0], 0, &out);
        assert_string_equal(buffer_text(&out) + 10000, NAMES[i][1]);
    }
    CLEANUP(buffer_deinit) struct buffer out = {0};
    show("_Znwm", SYMBOL_PLT, &out);
    assert_string_equal(buffer_text(&out), "operator new@plt");
}

static void check_bounded(const char *name)
{
    CLEANUP(buffer_deinit) struct buffer out = {0};
    show(name, 0, &out);
    assert_in_range(out.size, 1, 8192);
}

/* Each type names the one before it three times. */
static void check_cxx_bomb(const char *start, const char *end)
{
    static const char digits[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ";
    CLEANUP(buffer_deinit) struct buffer name = {0};
    buffer_printf(&name, "%sPi", start);
    for (unsigned i = 0; i < 35; i++)
        buffer_printf(&name, "FS%c_S%c_S%c_E", digits[i], digits[i], digits[i]);
    buffer_put_text(&name, end);
    check_bounded(buffer_text(&name));
}

static void a_cxx_name_that_expands_without_bound_is_cut(void **state)
{
    (void)state;
    check_cxx_bomb("_Z1fI", "Ev");
}

static void a_cxx_name_that_takes_for_ever_in_silence_is_left(void **state)
{
    (void)state;
    check_cxx_bomb("_Z1fIDpFv", "EEv");
    CLEANUP(buffer_deinit) struct buffer name = {0};
    buffer_put_text(&name, "_Z");
    for (int i = 0; i < 60; i++)
        buffer_put_text(&name, "N1AcvT_I");
    buffer_put_text(&name, "i");
    for (int i = 0; i < 60; i++)
        buffer_put_text(&name, "EE");
    check_bounded(buffer_text(&name));
}

static void hostile_rust_names_end(void **state)
{
    (void)state;
    static const char digits[] = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    CLEANUP(buffer_deinit) struct buffer name = {0};
    buffer_put_text(&name, "_RINvC1a1fTuuE");
    for (size_t i = 0, previous = 8; i < 60; i++) {
        size_t here = name.size - 2;
        char high = digits[(previous - 1) / 62];
        char low = digits[(previous - 1) % 62];
        buffer_printf(&name, "TB%c%c_B%c%c_E", high, low, high, low);
        previous = here;
    }
    buffer_put_text(&name, "E");
    check_bounded(buffer_text(&name));
    check_bounded("_RNvB_1a");
    /* Countless lifetimes: where they are printed, and where they are not. */
    check_bounded("_RINvC1a1fFGZZZZZZZZZZ_EuE");
    check_bounded("_RNvC1a1fINvC1a1fFGZZZZZZZZZZ_EuE");
}

static void damaged_names_end(void **state)
{
    (void)state;
    for (int round = 0; round < 20000; round++) {
        char name[128];
        size_t length =
            (size_t)snprintf(name, sizeof(name), "%s", NAMES[random_below(COUNT_OF(NAMES))][0]);
        for (uint64_t count = 1 + random_below(3); count > 0; count--) {
            size_t at = 2 + random_below(length - 2);
            name[at] = (char)('0' + random_below('z' - '0'));
        }
        check_bounded(name);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_name_that_people_know_wins),
        cmocka_unit_test(labels_reach_the_next_symbol_but_never_split_a_function),
        cmocka_unit_test(names_are_demangled_and_appended),
        cmocka_unit_test(a_cxx_name_that_expands_without_bound_is_cut),
        cmocka_unit_test(a_cxx_name_that_takes_for_ever_in_silence_is_left),
        cmocka_unit_test(hostile_rust_names_end),
        seeded_test(damaged_names_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
