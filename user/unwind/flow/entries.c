/*
 * Guesses where a function with no symbol begins: at a run of instructions that nothing falls into,
 * and whose first change of the stack pointer lowers it.
 *
 * x86 code cannot be read backwards. It is read forwards from well before, since a wrong start
 * falls into step within a few instructions. A path from the guess has to prove it anyway.
 */
#include "unwind/flow/search.h"

#define STEP_BYTES 96 /* within which a wrong start has fallen into step */

/* The lowest address from which the code up to `pc` can be read, as far as we look. */
static uint64_t first_readable(const struct flow_code *code, uint64_t pc, uint64_t reach)
{
    uint8_t bytes[RS_INSTRUCTION_UNIT];
    uint64_t low = MIN(pc, reach);
    if (code->read(code->context, pc - low, bytes, sizeof(bytes)))
        return pc - low;
    uint64_t found = 0;
    for (uint64_t step = reach / 2; step >= RS_INSTRUCTION_UNIT; step /= 2)
        if (found + step <= low &&
            code->read(code->context, pc - found - step, bytes, sizeof(bytes)))
            found += step;
    return pc - found;
}

size_t entries_find(struct search *search, uint64_t pc, uint64_t reach, uint64_t end,
                    uint64_t entries[MAX_ENTRIES])
{
    size_t count = 0;
    uint64_t address = first_readable(search->code, pc, reach);
    uint64_t in_step = pc - address < reach ? address : address + STEP_BYTES;
    uint64_t run = address; /* where this run began; 0 once it has moved the stack pointer */
    while (address < end && *search->effort) {
        struct instruction instruction;
        if (!search_decode(search, address, &instruction)) {
            run = address += RS_INSTRUCTION_UNIT;
            continue;
        }
        int change = instruction_stack_change(&instruction);
        if (change < 0 && run && run >= in_step) {
            count = MIN(count + 1, (size_t)MAX_ENTRIES);
            memmove(entries + 1, entries, (count - 1) * sizeof(*entries));
            entries[0] = run;
        }
        address = instruction_end(&instruction);
        if (!instruction_goes_on(&instruction) || instruction.exit == EXIT_CALL ||
            instruction.is_padding)
            run = address;
        else if (change)
            run = 0;
    }
    return count;
}
