#include "trace/allowance.h"

#include "base/text.h"

/* The fuzz target starts with less, so that it reaches the limits quickly. */
#ifndef ALLOWANCE_UNIT
#define ALLOWANCE_UNIT MIB
#endif

/* A sample takes two bytes or more, and its 1,024 frames some 128 KiB as text. */
#define WORK_FOR_AN_UNPADDED_BYTE (64 * KIB)

static const struct {
    uint64_t at_first;
    uint64_t for_a_byte;
    const char *what;
} meters[ALLOWANCE_METERS] = {
    [ALLOWANCE_RECORDS] = {2 * ALLOWANCE_UNIT, 4, "records"},
    [ALLOWANCE_MEMORY] = {256 * ALLOWANCE_UNIT, ALLOWANCE_MEMORY_FOR_A_BYTE, "of memory"},
    [ALLOWANCE_WORK] = {256 * ALLOWANCE_UNIT, ALLOWANCE_WORK_FOR_A_BYTE, "of text and stacks"},
};

void allowance_earn(struct allowance *allowance, uint64_t bytes)
{
    if (!allowance || allowance->refused)
        return;
    allowance->input += bytes;
    for (enum allowance_meter meter = 0; meter < ALLOWANCE_METERS; meter++)
        allowance->limit[meter] =
            meters[meter].at_first + meters[meter].for_a_byte * allowance->input;
    allowance->limit[ALLOWANCE_WORK] +=
        (WORK_FOR_AN_UNPADDED_BYTE - ALLOWANCE_WORK_FOR_A_BYTE) * allowance->unpadded;
}

void allowance_earn_unpadded(struct allowance *allowance, uint64_t bytes)
{
    if (allowance)
        allowance->unpadded += bytes;
    allowance_earn(allowance, 0);
}

void allowance_explain(const struct allowance *allowance, struct error *error)
{
    if (!allowance || !allowance->refused)
        return;
    enum allowance_meter meter = allowance->exhausted;
    error_format(
        error,
        "%s of the trace would expand to more than %s %s; if you trust it, add "
        "--no-limits",
        text_size(allowance->input).text,
        (meter == ALLOWANCE_RECORDS ? text_count : text_size)(allowance->limit[meter]).text,
        meters[meter].what);
}
