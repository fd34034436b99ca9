/* x86-64: Microsoft's "x64 exception handling", and the one operation that .NET adds on Unix. */
#include "runtimes/dotnet/windows_unwind.h"

#define VERSION 1
#define FLAG_CHAINED 4

enum operation {
    PUSH,
    ALLOCATE_LARGE,
    ALLOCATE_SMALL,
    SET_FRAME,
    SAVE,
    SAVE_FAR,
    SAVE_VECTOR = 8,
    SAVE_VECTOR_FAR,
    SET_FRAME_LARGE = 11,
};

/* From the numbers in instructions. */
static uint8_t dwarf_number(unsigned number)
{
    static const uint8_t low[] = {RS_REG_AX, RS_REG_CX, RS_REG_DX, RS_REG_BX,
                                  RS_REG_SP, RS_REG_FP, RS_REG_SI, RS_REG_DI};
    return number < COUNT_OF(low) ? low[number] : (uint8_t)number;
}

size_t windows_unwind_size(const uint8_t *header)
{
    size_t size = WINDOWS_UNWIND_HEADER + 2u * header[2];
    bool usable = (header[0] & 7) == VERSION && !(header[0] >> 3 & FLAG_CHAINED);
    return usable && size <= WINDOWS_MAX_UNWIND ? size : 0;
}

/* While a row is being built, offsets count up from its base register. */
static void start_row(struct cfi_row *row)
{
    *row = (struct cfi_row){.return_register = RS_REG_PC,
                            .cfa = {.kind = CFI_IS_REGISTER, .number = RS_REG_SP}};
}

static void pop(struct cfi_row *row, uint8_t number)
{
    row->registers[number] = (struct cfi_rule){.kind = CFI_AT_OFFSET, .offset = row->cfa.offset};
    row->cfa.offset += 8;
}

static void end_row(struct cfi_row *row)
{
    pop(row, RS_REG_PC);
    for (unsigned number = 0; number < RS_REG_COUNT; number++)
        if (row->registers[number].kind == CFI_AT_OFFSET)
            row->registers[number].offset -= row->cfa.offset;
}

/* A jump within a function has no REX.W, and one that leaves through a register has. */
static bool leaves(struct cursor in, const struct windows_place *place)
{
    uint8_t opcode = cursor_byte(&in);
    if (opcode == 0xe9) {
        uint64_t target = place->offset + 5 + (uint64_t)cursor_fixed_signed(&in, 4);
        return !in.failed && target >= place->function_size;
    }
    bool wide = (opcode & 0xf8) == 0x48;
    opcode = wide ? cursor_byte(&in) : opcode;
    uint8_t operand = opcode == 0xff ? cursor_byte(&in) : 0;
    return opcode == 0xc3 || operand == 0x25 || (wide && (operand >> 3 & 7) == 4);
}

/* Once the first register is about to be popped, only the instructions say what is left. */
static bool read_epilogue(const struct windows_place *place, struct cfi_row *row)
{
    for (struct cursor in = place->code;;) {
        unsigned high = cursor_match_literal(&in, "\x41") ? 8 : 0;
        uint8_t opcode = cursor_byte(&in);
        if ((opcode & 0xf8) != 0x58)
            return row->cfa.offset > 0 || leaves(place->code, place);
        pop(row, dwarf_number(high + (opcode & 7)));
    }
}

static bool undo_prologue(const struct windows_place *place, struct cfi_row *row)
{
    const uint8_t *header = place->unwind;
    struct cursor in = cursor_over(header + WINDOWS_UNWIND_HEADER, 2ul * header[2]);
    while (cursor_left(&in)) {
        bool done = cursor_byte(&in) <= place->offset;
        uint8_t code = cursor_byte(&in);
        unsigned detail = code >> 4;
        uint64_t amount = 0;
        switch (code & 15) {
        case PUSH:
            if (done)
                pop(row, dwarf_number(detail));
            break;
        case ALLOCATE_LARGE:
            amount = detail ? cursor_fixed(&in, 4) : cursor_fixed(&in, 2) * 8;
            break;
        case ALLOCATE_SMALL:
            amount = detail * 8 + 8;
            break;
        case SET_FRAME:
        case SET_FRAME_LARGE: {
            uint64_t below =
                16 * ((code & 15) == SET_FRAME ? header[3] >> 4u : cursor_fixed(&in, 4));
            if (done)
                row->cfa = (struct cfi_rule){.kind = CFI_IS_REGISTER,
                                             .number = dwarf_number(header[3] & 15),
                                             .offset = -(int64_t)below};
            break;
        }
        case SAVE:
        case SAVE_FAR: {
            uint64_t at = (code & 15) == SAVE ? cursor_fixed(&in, 2) * 8 : cursor_fixed(&in, 4);
            if (done)
                row->registers[dwarf_number(detail)] = (struct cfi_rule){
                    .kind = CFI_AT_OFFSET, .offset = row->cfa.offset + (int64_t)at};
            break;
        }
        case SAVE_VECTOR:
        case SAVE_VECTOR_FAR:
            cursor_take(&in, (code & 15) == SAVE_VECTOR ? 2 : 4);
            break;
        default:
            return false;
        }
        row->cfa.offset += done ? (int64_t)amount : 0;
    }
    return !in.failed;
}

bool windows_find_row(const struct windows_place *place, struct cfi_row *row)
{
    start_row(row);
    if (!read_epilogue(place, row) && !undo_prologue(place, row))
        return false;
    end_row(row);
    return true;
}
