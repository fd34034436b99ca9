/* Searches a text with a regular expression that PCRE2 has compiled to machine code. */
#include "judged.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

static pcre2_code *pattern;
static pcre2_match_data *match;
static unsigned char text[1 << 16];

void prepare(void)
{
    for (size_t i = 0; i < sizeof(text); i++)
        text[i] = i % 9 ? 'a' + i * i % 23 : ' ';
    int error;
    size_t offset;
    pattern = pcre2_compile((PCRE2_SPTR) "\\b(\\w+) (?:\\w+ ){1,3}\\1\\d", PCRE2_ZERO_TERMINATED, 0,
                            &error, &offset, NULL);
    CHECK(pattern && pcre2_jit_compile(pattern, PCRE2_JIT_COMPLETE) == 0);
    match = pcre2_match_data_create_from_pattern(pattern, NULL);
}

FRAME void work(int ms)
{
    for (long long deadline = cpu_deadline(ms); before(deadline);)
        CHECK(pcre2_jit_match(pattern, text, sizeof(text), 0, 0, match, NULL) ==
              PCRE2_ERROR_NOMATCH);
}
