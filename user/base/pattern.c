#include "base/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <errno.h>
#include <pcre2.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"

struct pattern {
    pcre2_code *code;
    pcre2_match_data *match;
    int workspace[4 * PATTERN_MAX_LENGTH];
};

static int explain(int code, struct error *error)
{
    if (code == PCRE2_ERROR_HEAP_FAILED)
        return error_system(error, -ENOMEM, "compile a pattern");
    PCRE2_UCHAR reason[128];
    pcre2_get_error_message(code, reason, sizeof(reason));
    return error_set(error, -EINVAL, "%s", (const char *)reason);
}

static int compile(struct pattern *pattern, const char *text, bool whole, struct error *error)
{
    int code;
    PCRE2_SIZE offset;
    uint32_t options = PCRE2_UTF | (whole ? PCRE2_ANCHORED | PCRE2_ENDANCHORED : 0);
    pattern->code =
        pcre2_compile((PCRE2_SPTR)text, PCRE2_ZERO_TERMINATED, options, &code, &offset, NULL);
    if (!pattern->code)
        return explain(code, error);
    uint32_t references = 0;
    pcre2_pattern_info(pattern->code, PCRE2_INFO_BACKREFMAX, &references);
    if (references)
        return error_set(error, -EINVAL, "back references are not supported");
    pattern->match = pcre2_match_data_create(1, NULL);
    return pattern->match ? 0 : explain(PCRE2_ERROR_HEAP_FAILED, error);
}

int pattern_create(const char *text, bool whole, struct pattern **result, struct error *error)
{
    if (strlen(text) > PATTERN_MAX_LENGTH)
        return error_set(error, -EINVAL, "it is longer than %d bytes", PATTERN_MAX_LENGTH);
    struct pattern *pattern = calloc(1, sizeof(*pattern));
    if (!pattern)
        return explain(PCRE2_ERROR_HEAP_FAILED, error);
    int status = compile(pattern, text, whole, error);
    if (status)
        pattern_destroy(pattern);
    else
        *result = pattern;
    return status;
}

void pattern_destroy(struct pattern *pattern)
{
    if (!pattern)
        return;
    pcre2_match_data_free(pattern->match);
    pcre2_code_free(pattern->code);
    free(pattern);
}

int pattern_matches(struct pattern *pattern, const char *subject)
{
    int found =
        pcre2_dfa_match(pattern->code, (PCRE2_SPTR)subject, PCRE2_ZERO_TERMINATED, 0, 0,
                        pattern->match, NULL, pattern->workspace, COUNT_OF(pattern->workspace));
    if (found == PCRE2_ERROR_NOMATCH)
        return 0;
    return found >= 0 ? 1 : -EINVAL;
}
