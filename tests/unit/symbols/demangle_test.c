/* Long names. table_test.c has the usual ones. */
#include <pthread.h>

#include "support/test.h"
#include "symbols/demangle.h"

/* A hang fails the program, by SIGALRM. */
#define PATIENCE_SECONDS 20
/* Far less than libiberty takes for a long name. */
#ifdef __SANITIZE_THREAD__
#define SMALL_STACK (1280 * 1024) /* of which TSan takes 768 KiB for its own state */
#else
#define SMALL_STACK (512 * 1024)
#endif

struct call {
    const char *name;
    struct buffer *out;
};

static void *run_call(void *argument)
{
    const struct call *call = argument;
    demangle_put(call->name, call->out);
    return NULL;
}

static const char *show(struct buffer *name, struct buffer *out)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, SMALL_STACK);
    pthread_t thread;
    struct call call = {buffer_text(name), out};
    alarm(PATIENCE_SECONDS);
    require(pthread_create(&thread, &attributes, run_call, &call) == 0);
    pthread_join(thread, NULL);
    alarm(0);
    pthread_attr_destroy(&attributes);
    assert_in_range(out->size, 1, DEMANGLE_MAX_SHOWN);
    return buffer_text(out);
}

static void repeat(struct buffer *out, const char *text, size_t count)
{
    for (size_t i = 0; i < count; i++)
        buffer_put_text(out, text);
}

/* Each text is a start, a part that is repeated, and an end. */
static void check(const char *const mangled[3], size_t count, const char *const shown[3])
{
    CLEANUP(buffer_deinit) struct buffer name = {0};
    CLEANUP(buffer_deinit) struct buffer expected = {0};
    CLEANUP(buffer_deinit) struct buffer out = {0};
    for (size_t i = 0; i < 3; i++) {
        repeat(&name, mangled[i], i == 1 ? count : 1);
        repeat(&expected, shown[i], i == 1 ? count : 1);
    }
    assert_string_equal(show(&name, &out), buffer_text(&expected));
}

#define TEXT(start, repeated, end) ((const char *const[]){start, repeated, end})

static void a_long_name_is_shown_whole(void **state)
{
    (void)state;
    check(TEXT("_ZN2db4scanIJi", "6Column", "EEEvDpT_"), 400,
          TEXT("db::scan<int", ", Column", ">"));
    check(TEXT("_RINvC2db4scanl", "NtC2db6Column", "E"), 400,
          TEXT("db::scan::<i32", ", db::Column", ">"));
    check(TEXT("_ZN2db", "6column", "4scan17h0123456789abcdefE"), 400,
          TEXT("db", "::column", "::scan"));
}

static void both_manglings_of_a_dependent_name_are_read(void **state)
{
    (void)state;
    check(TEXT("_Z1fIXsr1A1xE", "6Column", "Evv"), 400, TEXT("f<A::x", ", Column", ">"));
    check(TEXT("_Z1fIXsr1A1BE1xE", "6Column", "Evv"), 400, TEXT("f<A::B::x", ", Column", ">"));
}

static void a_name_that_is_too_long_to_show_loses_its_arguments(void **state)
{
    (void)state;
    /* The first is too long as text, and the second is also deeper than libiberty prints. */
    for (size_t count = 500; count <= 1500; count += 1000)
        check(TEXT("_ZNK2db5TableI", "17a_long_named_type", "E4scanIiEEvv"), count,
              TEXT("db::Table<...>::scan<...>", "", ""));
    check(TEXT("_ZZNK2db5TableI", "17a_long_named_type", "E4scanEiENKUlS1_E0_clES1_"), 500,
          TEXT("db::Table<...>::scan::{lambda(...)#2}::operator()", "", ""));
    check(TEXT("_ZZ1fI", "17a_long_named_type", "EvvENKUlvE_clEv"), 500,
          TEXT("f<...>::{lambda()#1}::operator()", "", ""));
    /* Short, until its substitutions are spelt out. */
    check(TEXT("_Z1fI40a_type_with_a_name_of_forty_characters__", "S0_", "Evv"), 300,
          TEXT("f<...>", "", ""));
}

static void a_name_that_is_too_long_to_read_keeps_its_start(void **state)
{
    (void)state;
    check(TEXT("_ZN2db4scanI", "6Column", "EEvv"), DEMANGLE_MAX_LENGTH,
          TEXT("db::scan<...>", "", ""));
    check(TEXT("_ZSt5applyI", "6Column", "Evv"), DEMANGLE_MAX_LENGTH,
          TEXT("std::apply<...>", "", ""));
    check(TEXT("_Z4scan", "6Column", ""), DEMANGLE_MAX_LENGTH, TEXT("scan", "", ""));

    CLEANUP(buffer_deinit) struct buffer name = {0};
    CLEANUP(buffer_deinit) struct buffer out = {0};
    buffer_put_text(&name, "_RINvC2db4scan");
    repeat(&name, "NtC2db6Column", DEMANGLE_MAX_LENGTH);
    const char start[] = "db::scan::<db::Column, db::Column";
    assert_memory_equal(show(&name, &out), start, strlen(start));
}

static void hostile_long_names_end(void **state)
{
    (void)state;
    /* A start; what is repeated, to go deep or wide; the middle; and what closes each repeat. */
    static const char *const shapes[][4] = {
        {"_Z1fI", "P", "iEv", ""},
        {"_Z1fI", "K", "iEv", ""},
        {"_Z1fI", "F", "i", ""},
        {"_Z1fI", "I", "i", ""},
        {"_Z1fI", "J", "i", "E"},
        {"_Z", "Z", "1f", ""},
        {"_Z", "N", "1f", ""},
        {"_Z", "GA", "1f", ""},
        {"_Z1fI", "1aI", "i", "E"},
        {"_Z1fIX", "ng", "T_EEv", ""},
        {"_Z1fIX", "sr", "T_EEv", ""},
        {"_Z1fI", "Dp", "T_Ev", ""},
        {"_Z1fI", "A_", "iEv", ""},
        {"_Z1fI", "M", "i", ""},
        {"_ZN", "Ul", "v", ""},
        {"_ZN", "1a", "E", ""},
        {"_ZZ1fIiEv", "1aIRT_E", "E1b", ""},
        {"_Z", "N1AcvT_I", "i", "EE"},
        {"_RINvC1a1f", "R", "uE", ""},
        {"_RINvC1a1f", "T", "u", "E"},
        {"_R", "Nv", "C1a", "1b"},
        {"_RNvC1a1fINvC1a1f", "FGZZ_Eu", "E", ""},
    };
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        size_t most = (DEMANGLE_MAX_LENGTH - 32) / (strlen(shapes[i][1]) + strlen(shapes[i][3]));
        for (size_t count = most; count * 30 > most; count /= 3) {
            CLEANUP(buffer_deinit) struct buffer name = {0};
            CLEANUP(buffer_deinit) struct buffer out = {0};
            for (size_t part = 0; part < 4; part++)
                repeat(&name, shapes[i][part], part % 2 ? count : 1);
            show(&name, &out);
        }
    }
}

/* libiberty would set aside over 200 MiB of stack, for a tree that is neither deep nor large. */
static void many_templates_with_many_references_are_not_printed(void **state)
{
    (void)state;
    CLEANUP(buffer_deinit) struct buffer name = {0};
    CLEANUP(buffer_deinit) struct buffer out = {0};
    buffer_put_text(&name, "_ZZ1fIiEv");
    for (int i = 0; i < 60; i++) {
        buffer_put_text(&name, "1aI");
        repeat(&name, "1aIRT_E", 60);
        buffer_put_text(&name, "E");
    }
    buffer_put_text(&name, "E1b");
    assert_string_equal(show(&name, &out), "f<...>::b");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_long_name_is_shown_whole),
        cmocka_unit_test(both_manglings_of_a_dependent_name_are_read),
        cmocka_unit_test(a_name_that_is_too_long_to_show_loses_its_arguments),
        cmocka_unit_test(a_name_that_is_too_long_to_read_keeps_its_start),
        cmocka_unit_test(hostile_long_names_end),
        cmocka_unit_test(many_templates_with_many_references_are_not_printed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
