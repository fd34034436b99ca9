/*
 * arm64: what each instruction does to the flow of control and to the general registers (Arm's
 * architecture reference manual, C4: the A64 encodings).
 */
#include "elf/aarch64/instructions.h"
#include "unwind/flow/instruction.h"

#define IP0 16 /* with the next, the registers through which stubs and tail calls jump */

/* In most instructions, register 31 is zero rather than the stack pointer. */
static void clobber(struct instruction *out, unsigned number)
{
    if (number != RS_REG_SP)
        out->clobbers |= 1u << number;
}

/* What a load or a store does. */
struct access {
    bool is_load;
    bool whole_words; /* of general registers, at a known offset */
    unsigned count;   /* of general registers */
    int64_t offset;
    int64_t step; /* of the base, afterwards */
};

static struct access decode_pair(uint32_t word)
{
    bool is_vector = a64_bits(word, 26, 1);
    unsigned size = a64_bits(word, 30, 2);
    unsigned mode = a64_bits(word, 23, 2);
    bool is_load = a64_bits(word, 22, 1);
    bool with_tag = !is_vector && size == 1 && !is_load;
    int64_t scale = is_vector ? 4 << size : with_tag ? 16 : 4 << (size >> 1);
    int64_t offset = a64_signed(word, 15, 7) * scale;
    return (struct access){is_load, !is_vector && size == 2, is_vector ? 0 : 2,
                           mode == 1 ? 0 : offset, mode & 1 ? offset : 0};
}

static struct access decode_single(uint32_t word)
{
    bool is_vector = a64_bits(word, 26, 1);
    unsigned size = a64_bits(word, 30, 2);
    unsigned operation = a64_bits(word, 22, 2);
    unsigned mode = a64_bits(word, 10, 2);
    bool is_atomic = !a64_bits(word, 24, 1) && a64_bits(word, 21, 1) && mode != 2;
    bool is_prefetch = size == 3 && operation == 2 && !is_atomic;
    struct access access = {.is_load = operation != 0 || is_atomic,
                            .whole_words = !is_vector && size == 3 && operation < 2,
                            .count = !is_vector && !is_prefetch};
    if (a64_bits(word, 24, 1)) {
        access.offset = (int64_t)a64_bits(word, 10, 12) << size;
    } else if (a64_bits(word, 21, 1)) { /* indexed by a register, or atomic */
        access.whole_words = false;
    } else {
        access.offset = mode == 1 ? 0 : a64_signed(word, 12, 9);
        access.step = mode & 1 ? a64_signed(word, 12, 9) : 0;
    }
    return access;
}

/* A literal, an exclusive or ordered access, or several vectors. */
static void decode_other_access(uint32_t word, struct instruction *out)
{
    bool is_literal = a64_bits(word, 28, 1);
    if (a64_bits(word, 26, 1)) {
        if (!is_literal && a64_bits(word, 23, 1))
            out->clobbers |= 1u << a64_bits(word, 5, 5);
        return;
    }
    if (is_literal || a64_bits(word, 22, 1))
        clobber(out, a64_bits(word, 0, 5));
    if (!is_literal) { /* a status or a compared value, and the second of a pair */
        clobber(out, a64_bits(word, 16, 5));
        clobber(out, a64_bits(word, 22, 1) ? a64_bits(word, 10, 5) : RS_REG_SP);
    }
}

static void decode_access(uint32_t word, struct instruction *out)
{
    if (!a64_bits(word, 29, 1)) {
        decode_other_access(word, out);
        return;
    }
    unsigned numbers[] = {a64_bits(word, 0, 5), a64_bits(word, 10, 5)};
    unsigned base = a64_bits(word, 5, 5);
    struct access access = a64_bits(word, 28, 1) ? decode_single(word) : decode_pair(word);
    /* Of a pair, the one that replaces the base goes last. */
    unsigned flip = access.count == 2 && numbers[0] == base;
    for (unsigned i = 0; i < access.count; i++) {
        unsigned number = numbers[i ^ flip];
        int64_t offset = access.offset + 8ll * (i ^ flip);
        if (access.whole_words && !access.is_load)
            instruction_move(out, MOVE_STORE, base, number == RS_REG_SP ? NO_REGISTER : number,
                             offset);
        else if (access.whole_words && number != RS_REG_SP)
            instruction_move(out, MOVE_LOAD, number, base, offset);
        else if (access.is_load)
            clobber(out, number);
    }
    if (access.step)
        instruction_move(out, MOVE_ADD, base, base, access.step);
}

static void decode_arithmetic(uint32_t word, uint32_t next, struct instruction *out)
{
    unsigned to = a64_bits(word, 0, 5);
    unsigned first = a64_bits(word, 5, 5);
    unsigned second = a64_bits(word, 16, 5);
    int32_t sign = a64_bits(word, 30, 1) ? -1 : 1;
    bool is_compare = (word & 0x1fe00000) == 0x1a400000; /* ccmp, which has flags in `to` */
    bool can_set_sp = (word & 0x3f000000) == 0x11000000 || (word & 0x3fe00000) == 0x0b200000 ||
                      ((word & 0x1f800000) == 0x12000000 && a64_bits(word, 29, 2) != 3);
    /* A loop that probes a large frame ends in `cmp sp, LIMIT; b.ne`, and then the two are equal.
     */
    if ((word & 0xffe0ffff) == 0xeb2063ff && (next & 0xff00001f) == 0x54000001) {
        instruction_move(out, MOVE_ADD, RS_REG_SP, second, 0);
        return;
    }
    if (is_compare || (to == RS_REG_SP && !can_set_sp))
        return;
    if ((word & 0xbf800000) == 0x91000000) /* add or sub, with a constant */
        instruction_move(out, MOVE_ADD, to, first,
                         sign * (int64_t)(a64_bits(word, 10, 12) << 12 * a64_bits(word, 22, 1)));
    else if ((word & 0xbfe0fc00) == 0x8b206000 && second != RS_REG_SP)
        out->moves[out->move_count++] = (struct move){MOVE_SUM, to, first, second, sign};
    else if ((word & 0xff000000) == 0x8b000000) /* any other sum, as of a jump table's entry */
        out->moves[out->move_count++] = (struct move){MOVE_SUM, to, first, NO_REGISTER, sign};
    else if ((word & 0xffe0ffe0) == 0xaa0003e0 && second != RS_REG_SP) /* mov */
        instruction_move(out, MOVE_ADD, to, second, 0);
    else if ((word & 0x7fe00000) == 0x52800000) /* movz */
        instruction_move(out, MOVE_CONSTANT, to, NO_REGISTER, a64_bits(word, 5, 16));
    else
        out->clobbers |= 1u << to;
}

/* Of the vector and floating-point instructions, few write a general register. */
static void decode_vector(uint32_t word, struct instruction *out)
{
    unsigned to = a64_bits(word, 0, 5);
    unsigned operation = a64_bits(word, 16, 3);
    bool to_vector = operation == 2 || operation == 3 || operation == 7;
    bool converts = (word & 0x5f20fc00) == 0x1e200000 && !to_vector;
    if (converts || (word & 0xbfe0ec00) == 0x0e002c00)
        clobber(out, to);
    else if ((word & 0xffa0f800) == 0x04205000) /* addvl, addpl */
        out->clobbers |= 1u << to;
}

static void leave_for(struct instruction *out, enum instruction_exit exit, int64_t words)
{
    out->exit = exit;
    out->target = out->address + (uint64_t)(words * 4);
}

static void decode_branch(uint32_t word, struct instruction *out)
{
    unsigned number = a64_bits(word, 5, 5);
    if (a64_is_b(word) || a64_is_bl(word)) {
        leave_for(out, a64_is_b(word) ? EXIT_JUMP : EXIT_CALL, a64_signed(word, 0, 26));
    } else if (a64_is_blr(word)) {
        out->exit = EXIT_CALL;
    } else if ((word & 0xff000000) == 0x54000000 || (word & 0x7e000000) == 0x34000000) {
        leave_for(out, EXIT_BRANCH, a64_signed(word, 5, 19));
    } else if ((word & 0x7e000000) == 0x36000000) {
        leave_for(out, EXIT_BRANCH, a64_signed(word, 5, 14));
    } else if ((word & 0xfffff000) == 0xd65f0000) { /* ret, retaa, retab */
        if (!a64_bits(word, 11, 1) && number != RS_REG_LR)
            instruction_move(out, MOVE_ADD, RS_REG_LR, number, 0);
        out->exit = EXIT_RETURN;
    } else if ((word & 0xfefff000) == 0xd61f0000) { /* br, with or without authentication */
        out->exit = number == IP0 + 1 ? EXIT_STUB : EXIT_COMPUTED;
        out->via = (uint8_t)number;
    } else if (word == A64_SVC) {
        out->exit = EXIT_SYSCALL;
        clobber(out, RS_REG_X0);
    } else if ((word & 0xffc00000) != 0xd5000000) {
        out->exit = EXIT_TRAP;
    } else if (a64_bits(word, 21, 1)) { /* mrs */
        clobber(out, a64_bits(word, 0, 5));
    }
}

bool instruction_decode(struct cursor in, uint64_t address, struct instruction *instruction)
{
    uint32_t word = (uint32_t)cursor_fixed(&in, 4);
    if (in.failed || address % 4)
        return false;
    *instruction = (struct instruction){
        .address = address, .size = 4, .via = NO_REGISTER, .is_padding = word == A64_NOP};
    unsigned group = a64_bits(word, 25, 4);
    if ((group & 0xe) == 0xa)
        decode_branch(word, instruction);
    else if ((group & 5) == 4)
        decode_access(word, instruction);
    else if ((group & 0xe) == 8 || (group & 7) == 5)
        decode_arithmetic(word, (uint32_t)cursor_fixed(&in, 4), instruction);
    else if ((group & 7) == 7 || group == 2)
        decode_vector(word, instruction);
    else
        instruction->exit = EXIT_TRAP;
    return true;
}
