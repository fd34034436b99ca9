/* arm64: callers that are found from instructions alone, against real libraries' unwind data. */
#include "unwind/hidden_data.h"

#define INSTRUCTIONS 30000 /* of each library */

static const char *const paths[] = {"/usr/aarch64-linux-gnu/lib/libc.so.6",
                                    "/usr/aarch64-linux-gnu/lib/libstdc++.so.6"};

static void real_libraries_do_without_their_data(void **state)
{
    (void)state;
    check_libraries(paths, COUNT_OF(paths), INSTRUCTIONS);
}

static bool score_row(void *context, const struct cfi_row *row)
{
    void **arguments = context;
    score_instruction(arguments[0], row->start + 4 * random_below((row->end - row->start) / 4),
                      arguments[1]);
    return true;
}

/* Most rows are in prologues and epilogues, which random instructions seldom are. */
static void every_row_is_found_at_one_place(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        struct library library;
        struct score score = {0};
        library_load(&library, paths[i]);
        array_for_each(function, &library.cfi.functions)
            if (function->source == CFI_EH_FRAME)
                cfi_visit_rows(&library.cfi, function, score_row, (void *[]){&library, &score});
        print_message("%s: a caller in %zu of %zu rows; %zu wrong, %zu not judged\n", paths[i],
                      score.found, score.asked, score.wrong, score.unjudged);
        library_unload(&library);
        assert_true((score.found - score.unjudged) * 100 >= score.asked * 95);
        assert_int_equal(score.wrong, 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        seeded_test(real_libraries_do_without_their_data),
        seeded_test(every_row_is_found_at_one_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
