/* x86-64: what each instruction does to the flow of control and to the general registers. */
#include "unwind/flow/instruction.h"
#include "unwind/x86_64/encoding.h"

#define AX (1u << RS_REG_AX)
#define BX (1u << RS_REG_BX)
#define CX (1u << RS_REG_CX)
#define DX (1u << RS_REG_DX)
#define SI (1u << RS_REG_SI)
#define DI (1u << RS_REG_DI)
#define SP (1u << RS_REG_SP)
#define FP (1u << RS_REG_FP)
#define R11 (1u << 11)

/*
 * The general registers that each opcode writes, 16 to a line:
 *   .  none      E  its r/m operand      G  its reg operand      X  both
 *   a  rax       d  rdx                  c  rcx                  r  the one in its low bits
 *   s  rsi, rdi, rcx and rax, as string instructions may         *  see the code
 * A small letter for E, G or X means a byte, and then 4 to 7 may be the high halves of 0 to 3.
 */
static const char plain_writes[] = "eEgGaa..eEgGaa.."
                                   "eEgGaa..eEgGaa.."
                                   "eEgGaa..eEgGaa.."
                                   "eEgGaa.........."
                                   "................"
                                   "................"
                                   "...G.....G.Gssss"
                                   "................"
                                   "**.*..xXeEgGEG.E"
                                   "********ad.....a"
                                   "aa..ssss..ssssss"
                                   "********rrrrrrrr"
                                   "eE....**........"
                                   "eEeE...a.......*"
                                   "ccc.aa......aa.."
                                   "......**......**";

static const char escaped_writes[] = "**GG............"
                                     "..............*."
                                     "............**.."
                                     ".***............"
                                     "GGGGGGGGGGGGGGGG"
                                     "G..............."
                                     "................"
                                     "..............*."
                                     "................"
                                     "eeeeeeeeeeeeeeee"
                                     "..*.EE**...EEE*G"
                                     "**GEGGGGG.*EGGGG"
                                     "xX...G.*rrrrrrrr"
                                     ".......G........"
                                     "................"
                                     "................";

static unsigned number_of(unsigned encoded)
{
    static const uint8_t numbers[] = {RS_REG_AX, RS_REG_CX, RS_REG_DX, RS_REG_BX,
                                      RS_REG_SP, RS_REG_FP, RS_REG_SI, RS_REG_DI};
    return encoded < 8 ? numbers[encoded] : encoded;
}

static uint32_t bit_of(unsigned encoded)
{
    return 1u << number_of(encoded);
}

static uint32_t byte_bit_of(const struct encoding *code, unsigned encoded)
{
    return bit_of(code->has_rex ? encoded : encoded & 3);
}

static uint32_t rm_bit(const struct encoding *code, bool is_byte)
{
    if (code->in_memory)
        return 0;
    return is_byte ? byte_bit_of(code, code->rm) : bit_of(code->rm);
}

static bool is_nop(const struct encoding *code)
{
    return code->map == MAP_PLAIN && code->opcode == 0x90 && code->rm == 0;
}

static uint32_t special_plain_writes(const struct encoding *code)
{
    unsigned operation = code->reg & 7;
    uint32_t rm = rm_bit(code, !(code->opcode & 1));
    if ((code->opcode & 0xf8) == 0x90) /* xchg */
        return is_nop(code) ? 0 : AX | bit_of(code->rm);
    if ((code->opcode & 0xf8) == 0xb0)
        return byte_bit_of(code, code->rm);
    switch (code->opcode) {
    case 0xc6: /* mov; xabort and xbegin */
    case 0xc7:
        return operation == 7 ? AX : rm;
    case 0xdf: /* fnstsw */
        return !code->in_memory && operation == 4 ? AX : 0;
    case 0xf6: /* test; not and neg; mul and div */
    case 0xf7:
        if (operation < 4)
            return operation < 2 ? 0 : rm;
        return AX | DX;
    case 0xfe: /* inc and dec */
    case 0xff:
        return operation < 2 ? rm : 0;
    default: /* arithmetic with a constant, of which the last is cmp */
        return operation == 7 ? 0 : rm;
    }
}

static uint32_t special_escaped_writes(const struct encoding *code)
{
    unsigned operation = code->reg & 7;
    uint32_t rm = rm_bit(code, false);
    switch (code->opcode) {
    case 0x00: /* sldt, str */
        return operation < 2 ? rm : 0;
    case 0x01: /* xgetbv, rdtscp, rdpkru, smsw and others */
        if (code->in_memory || operation == 4)
            return rm;
        return AX | CX | DX | (operation == 2 && (code->rm & 7) == 7 ? BX : 0); /* enclu */
    case 0x1e:                                                                  /* rdssp */
        return code->repeat == 0xf3 && operation == 1 ? rm : 0;
    case 0x2c: /* conversions to an integer */
    case 0x2d:
        return code->repeat ? bit_of(code->reg) : 0;
    case 0x7e: /* movd and movq */
        return code->repeat == 0xf3 ? 0 : rm;
    case 0xa2: /* cpuid */
        return AX | BX | CX | DX;
    case 0xa6: /* VIA's PadLock */
    case 0xa7:
        return AX | CX | DX | SI | DI;
    case 0xae: /* rdfsbase, rdgsbase */
        return code->repeat == 0xf3 && operation < 2 ? rm : 0;
    case 0xb0: /* cmpxchg */
    case 0xb1:
        return AX | rm_bit(code, code->opcode == 0xb0);
    case 0xba: /* bt, and those that change the bit */
        return operation == 4 ? 0 : rm;
    case 0xc7: /* cmpxchg16b; rdrand, rdseed and rdpid */
        return operation == 1 ? AX | DX : rm;
    default: /* rdtsc, rdmsr, rdpmc */
        return AX | DX;
    }
}

static uint32_t table_writes(const struct encoding *code)
{
    bool is_plain = code->map == MAP_PLAIN;
    switch ((is_plain ? plain_writes : escaped_writes)[code->opcode]) {
    case 'E':
        return rm_bit(code, false);
    case 'e':
        return rm_bit(code, true);
    case 'G':
        return bit_of(code->reg);
    case 'g':
        return byte_bit_of(code, code->reg);
    case 'X':
        return rm_bit(code, false) | bit_of(code->reg);
    case 'x':
        return rm_bit(code, true) | byte_bit_of(code, code->reg);
    case 'r':
        return bit_of(code->rm);
    case 'a':
        return AX;
    case 'c':
        return CX;
    case 'd':
        return DX;
    case 's':
        return SI | DI | CX | AX;
    case '*':
        return is_plain ? special_plain_writes(code) : special_escaped_writes(code);
    default:
        return 0;
    }
}

/* In the maps 0F and 5, with a vector prefix. */
static uint32_t vector_writes(const struct encoding *code)
{
    switch (code->opcode) {
    case 0x2c: /* conversions to an integer */
    case 0x2d:
    case 0x78:
    case 0x79:
        return code->repeat ? bit_of(code->reg) : 0;
    case 0x50: /* vmovmsk, kmov, vpextrw, vpmovmskb */
    case 0x93:
    case 0xc5:
    case 0xd7:
        return bit_of(code->reg);
    case 0x7e:
        return code->repeat ? 0 : rm_bit(code, false);
    default:
        return 0;
    }
}

/* movbe, crc32, adcx, adox, and the bit instructions of BMI. */
static uint32_t map_0f38_writes(const struct encoding *code)
{
    if (code->is_vector && (code->opcode & 0xf0) == 0xe0) /* cmpccxadd */
        return bit_of(code->reg);
    if (code->opcode < 0xf0 || code->opcode > 0xf7 || (code->opcode == 0xf1 && !code->repeat))
        return 0;
    bool is_wrss = !code->is_vector && !code->repeat && code->opcode >= 0xf5;
    if (is_wrss && !(code->is_short && code->opcode == 0xf6))
        return 0;
    if (code->opcode == 0xf3)
        return bit_of(code->extra);
    bool is_mulx = code->is_vector && code->opcode == 0xf6;
    return bit_of(code->reg) | (is_mulx ? bit_of(code->extra) : 0);
}

static uint32_t map_0f3a_writes(const struct encoding *code)
{
    if (code->opcode >= 0x14 && code->opcode <= 0x17) /* pextr, extractps */
        return rm_bit(code, false);
    if (code->opcode == 0x61 || code->opcode == 0x63) /* pcmpestri, pcmpistri */
        return CX;
    return code->opcode == 0xf0 ? bit_of(code->reg) : 0; /* rorx */
}

static uint32_t writes(const struct encoding *code)
{
    switch (code->map) {
    case MAP_PLAIN:
    case MAP_0F:
    case MAP_HALF:
        return code->is_vector ? vector_writes(code) : table_writes(code);
    case MAP_0F38:
        return map_0f38_writes(code);
    case MAP_0F3A:
        return map_0f3a_writes(code);
    case MAP_XOP_9: /* the bit instructions of TBM; slwpcb */
        if (code->opcode == 0x12)
            return rm_bit(code, false);
        return code->opcode <= 2 ? bit_of(code->extra) : 0;
    case MAP_XOP_A:
        return bit_of(code->reg);
    default:
        return 0;
    }
}

static void push(const struct encoding *code, struct instruction *out, unsigned number)
{
    if (code->is_short && !code->is_wide) {
        instruction_move(out, MOVE_ADD, RS_REG_SP, RS_REG_SP, -2);
        return;
    }
    instruction_move(out, MOVE_STORE, RS_REG_SP, number, -8);
    instruction_move(out, MOVE_ADD, RS_REG_SP, RS_REG_SP, -8);
}

static void pop(const struct encoding *code, struct instruction *out, unsigned number)
{
    bool is_whole = !code->is_short || code->is_wide;
    if (number != NO_REGISTER && is_whole)
        instruction_move(out, MOVE_LOAD, number, RS_REG_SP, 0);
    else if (number != NO_REGISTER)
        out->clobbers |= 1u << number;
    if (number != RS_REG_SP)
        instruction_move(out, MOVE_ADD, RS_REG_SP, RS_REG_SP, is_whole ? 8 : 2);
}

static void leave_for(const struct encoding *code, struct instruction *out,
                      enum instruction_exit exit)
{
    out->exit = exit;
    out->target = instruction_end(out) + (uint64_t)code->immediate;
}

static void decode_indirect(const struct encoding *code, struct instruction *out)
{
    switch (code->reg & 7) {
    case 2:
        out->exit = EXIT_CALL;
        break;
    case 4:
        if (code->by_pc)
            out->exit = EXIT_STUB;
        else
            out->exit = code->no_track || code->has_index ? EXIT_SWITCH : EXIT_COMPUTED;
        out->via = code->in_memory ? NO_REGISTER : (uint8_t)number_of(code->rm);
        out->base = code->base == NO_BASE ? NO_REGISTER : (uint8_t)number_of(code->base);
        break;
    case 6:
        push(code, out, code->in_memory ? NO_REGISTER : number_of(code->rm));
        break;
    case 0:
    case 1:
        break;
    default:
        out->exit = EXIT_TRAP;
    }
}

static void decode_enter(const struct encoding *code, struct instruction *out)
{
    if (code->immediate >> 16) {
        out->clobbers = SP | FP;
        return;
    }
    instruction_move(out, MOVE_STORE, RS_REG_SP, RS_REG_FP, -8);
    instruction_move(out, MOVE_ADD, RS_REG_FP, RS_REG_SP, -8);
    instruction_move(out, MOVE_ADD, RS_REG_SP, RS_REG_SP, -8 - code->immediate);
}

/* Opcodes of one byte that use the stack or change the flow of control. */
static void decode_control(const struct encoding *code, struct instruction *out)
{
    switch (code->opcode) {
    case 0x50 ... 0x57:
        push(code, out, number_of(code->rm));
        break;
    case 0x58 ... 0x5f:
    case 0x8f:
        out->clobbers = 0;
        pop(code, out, code->in_memory ? FLOW_TEMPORARY : number_of(code->rm));
        if (code->base != NO_BASE)
            instruction_move(out, MOVE_STORE, number_of(code->base), FLOW_TEMPORARY,
                             code->displacement);
        break;
    case 0x68:
    case 0x6a:
    case 0x9c:
        push(code, out, NO_REGISTER);
        break;
    case 0x9d:
        pop(code, out, NO_REGISTER);
        break;
    case 0x70 ... 0x7f:
    case 0xe0 ... 0xe3:
        leave_for(code, out, EXIT_BRANCH);
        break;
    case 0xc2:
    case 0xc3:
        out->exit = EXIT_RETURN;
        break;
    case 0xc8:
        decode_enter(code, out);
        break;
    case 0xc9:
        instruction_move(out, MOVE_ADD, RS_REG_SP, RS_REG_FP, 0);
        pop(code, out, RS_REG_FP);
        break;
    case 0xca ... 0xcf:
    case 0xf1:
    case 0xf4:
        out->exit = EXIT_TRAP;
        break;
    case 0xe8:
        leave_for(code, out, EXIT_CALL);
        break;
    case 0xe9:
    case 0xeb:
        leave_for(code, out, EXIT_JUMP);
        break;
    case 0xff:
        decode_indirect(code, out);
        break;
    default:
        break;
    }
}

static void decode_escaped_control(const struct encoding *code, struct instruction *out)
{
    switch (code->opcode) {
    case 0x05:
        out->exit = EXIT_SYSCALL;
        out->clobbers = AX | CX | R11;
        break;
    case 0x06 ... 0x09:
    case 0x0b:
    case 0x34 ... 0x37:
    case 0xaa:
    case 0xb9:
    case 0xff:
        out->exit = EXIT_TRAP;
        break;
    case 0x80 ... 0x8f:
        leave_for(code, out, EXIT_BRANCH);
        break;
    case 0xa0:
    case 0xa8:
        push(code, out, NO_REGISTER);
        break;
    case 0xa1:
    case 0xa9:
        pop(code, out, NO_REGISTER);
        break;
    default:
        break;
    }
}

/*
 * A loop that probes a large frame page by page ends in `cmp LIMIT, %rsp; jne`. One turn of it says
 * nothing about the stack pointer afterwards, but the comparison does.
 */
static void decode_comparison(const struct encoding *code, struct cursor after,
                              struct instruction *out)
{
    unsigned first = number_of(code->reg);
    unsigned second = number_of(code->rm);
    bool loops = cursor_match_literal(&after, "\x75") && cursor_fixed_signed(&after, 1) < 0;
    if (loops && !code->in_memory && (first == RS_REG_SP || second == RS_REG_SP))
        instruction_move(out, MOVE_ADD, RS_REG_SP, first + second - RS_REG_SP, 0);
}

/* Opcodes of one byte, on whole words, that keep track of a stack pointer or a saved register. */
static void decode_word_move(const struct encoding *code, struct cursor after,
                             struct instruction *out)
{
    unsigned reg = number_of(code->reg);
    unsigned rm = number_of(code->rm);
    bool has_base = code->base != NO_BASE;
    switch (code->opcode) {
    case 0x01:
    case 0x03:
        if (!code->in_memory)
            out->moves[out->move_count++] = code->opcode == 0x01
                                                ? (struct move){MOVE_SUM, rm, rm, reg, 1}
                                                : (struct move){MOVE_SUM, reg, reg, rm, 1};
        break;
    case 0x39:
    case 0x3b:
        decode_comparison(code, after, out);
        break;
    case 0x81:
    case 0x83:
        if (!code->in_memory && (code->reg & 7) == 0)
            instruction_move(out, MOVE_ADD, rm, rm, code->immediate);
        else if (!code->in_memory && (code->reg & 7) == 5 && code->immediate != INT32_MIN)
            instruction_move(out, MOVE_ADD, rm, rm, -code->immediate);
        break;
    case 0x89:
        if (!code->in_memory)
            instruction_move(out, MOVE_ADD, rm, reg, 0);
        else if (has_base)
            instruction_move(out, MOVE_STORE, number_of(code->base), reg, code->displacement);
        break;
    case 0x8b:
        if (!code->in_memory)
            instruction_move(out, MOVE_ADD, reg, rm, 0);
        else if (has_base)
            instruction_move(out, MOVE_LOAD, reg, number_of(code->base), code->displacement);
        break;
    case 0x8d:
        if (has_base)
            instruction_move(out, MOVE_ADD, reg, number_of(code->base), code->displacement);
        break;
    default:
        break;
    }
}

/* Only the numbers of system calls are wanted. Hand-written code sets them by their low byte. */
static void decode_constant(const struct encoding *code, struct instruction *out)
{
    bool sets = code->opcode == 0xb0 || code->opcode == 0xb8 ||
                (code->opcode == 0xc7 && !code->in_memory && code->reg == 0);
    if (sets && code->rm == 0 && code->immediate > 0 && code->immediate < 512)
        instruction_move(out, MOVE_CONSTANT, RS_REG_AX, NO_REGISTER, code->immediate);
}

/* JITs reach code that is over 2 GiB away by `movabs $TARGET, %REGISTER; jmp *%REGISTER`. */
static void decode_far_jump(const struct encoding *code, struct cursor after,
                            struct instruction *out)
{
    struct encoding next;
    if ((code->opcode & 0xf8) != 0xb8 || !code->is_wide || !encoding_read(after, &next) ||
        next.map != MAP_PLAIN || next.opcode != 0xff || (next.reg & 7) != 4 || next.in_memory ||
        next.rm != code->rm)
        return;
    out->exit = EXIT_JUMP;
    out->target = (uint64_t)code->immediate;
}

bool instruction_decode(struct cursor in, uint64_t address, struct instruction *instruction)
{
    struct encoding code;
    if (!encoding_read(in, &code))
        return false;
    cursor_take(&in, code.size);
    *instruction = (struct instruction){
        .address = address, .size = code.size, .clobbers = writes(&code), .via = NO_REGISTER};
    if (code.is_vector)
        return true;
    if (code.map == MAP_0F) {
        instruction->is_padding = code.opcode == 0x1f;
        decode_escaped_control(&code, instruction);
    }
    if (code.map != MAP_PLAIN)
        return true;
    instruction->is_padding = (is_nop(&code) && !code.repeat) || code.opcode == 0xcc;
    if (code.is_wide)
        decode_word_move(&code, in, instruction);
    decode_constant(&code, instruction);
    if (instruction->move_count)
        instruction->clobbers = 0;
    decode_control(&code, instruction);
    /* Zeroes fill the gaps between sections and between generated functions. */
    if (code.opcode == 0 && code.size == 2 && code.base == 0 && code.reg == 0)
        instruction->exit = EXIT_TRAP;
    decode_far_jump(&code, in, instruction);
    /* A call of a pop only gets its address. */
    cursor_match_literal(&in, "\x41");
    if (code.opcode == 0xe8 && code.immediate == 0 && (cursor_byte(&in) & 0xf8) == 0x58) {
        instruction->exit = EXIT_NEXT;
        push(&code, instruction, NO_REGISTER);
    }
    return true;
}
