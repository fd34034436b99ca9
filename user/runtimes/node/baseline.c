#include "runtimes/node/baseline.h"

#include <string.h>

#define CODE_ALIGNMENT 32

/* The frame's size and then the bytecode: mov ebx, N or xor ebx, ebx; mov r12, N. */
static bool loads_arguments(const uint8_t *bytes)
{
    return memcmp(bytes, "\x33\xdb\x49\xbc", 4) == 0 ||
           (bytes[0] == 0xbb && memcmp(bytes + 5, "\x49\xbc", 2) == 0);
}

bool node_awaits_frame(const struct flow_code *code, uint64_t pc)
{
    uint64_t start = pc & -(uint64_t)CODE_ALIGNMENT;
    uint8_t bytes[CODE_ALIGNMENT];
    if (!FLOW_CALL_PUSHES || !code->read(code->context, start, bytes, sizeof(bytes)) ||
        !loads_arguments(bytes))
        return false;
    struct instruction instruction;
    for (size_t at = 0; at < sizeof(bytes); at += instruction.size) {
        if (!instruction_decode(cursor_over(bytes + at, sizeof(bytes) - at), start + at,
                                &instruction))
            return false;
        if (instruction.exit != EXIT_NEXT || instruction_stack_change(&instruction))
            return instruction.exit == EXIT_CALL && pc <= instruction.address;
    }
    return false;
}
