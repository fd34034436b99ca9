/* x86-64: callers that are found from instructions alone, against real libraries' unwind data. */
#include "unwind/hidden_data.h"

#define INSTRUCTIONS 40000 /* of each library */

static void real_libraries_do_without_their_data(void **state)
{
    (void)state;
    static const char *const paths[] = {"/usr/lib/x86_64-linux-gnu/libc.so.6",
                                        "/usr/lib/x86_64-linux-gnu/libstdc++.so.6",
                                        "/usr/lib/x86_64-linux-gnu/libcrypto.so.3"};
    check_libraries(paths, COUNT_OF(paths), INSTRUCTIONS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        seeded_test(real_libraries_do_without_their_data),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
