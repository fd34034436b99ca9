#include "unwind/aarch64/flow.h"

#include <string.h>

#include "elf/aarch64/instructions.h"

#define MAX_STEPS 1024
#define MAX_BRANCHES 16 /* that are still to be followed */
#define MAX_SAVES 16
#define SEEN_SLOTS (2 * MAX_STEPS)

enum value_kind {
    UNKNOWN,
    CONSTANT,
    RELATIVE, /* what `base` was at the start, plus the offset */
    LOADED,   /* the word that was there */
};

struct value {
    uint8_t kind;
    uint8_t base;
    int32_t offset;
};

struct path {
    uint64_t pc;
    struct value registers[RS_REG_PC];
    size_t save_count;
    struct {
        struct value place;
        struct value value;
    } saves[MAX_SAVES];
};

enum outcome {
    GOES_ON,
    RETURNS,
    LOST,
};

static struct value plus(struct value value, int64_t addend)
{
    int64_t sum = value.offset + addend;
    if (addend == 0)
        return value;
    if (value.kind == LOADED || sum != (int32_t)sum)
        return (struct value){UNKNOWN};
    return (struct value){value.kind, value.base, (int32_t)sum};
}

/* In most instructions, register 31 is zero rather than the stack pointer. */
static struct value get(const struct path *path, unsigned number)
{
    return number == RS_REG_SP ? (struct value){.kind = CONSTANT} : path->registers[number];
}

static void set(struct path *path, unsigned number, struct value value)
{
    if (number != RS_REG_SP)
        path->registers[number] = value;
}

static size_t find_save(const struct path *path, struct value place)
{
    size_t i = 0;
    while (i < path->save_count &&
           (path->saves[i].place.base != place.base || path->saves[i].place.offset != place.offset))
        i++;
    return i;
}

static bool move_word(struct path *path, bool is_load, unsigned number, struct value place)
{
    size_t save = find_save(path, place);
    if (is_load) {
        struct value loaded = {LOADED, place.base, place.offset};
        set(path, number,
            place.kind != RELATIVE    ? (struct value){UNKNOWN}
            : save < path->save_count ? path->saves[save].value
                                      : loaded);
        return true;
    }
    /* A call did not return, and this is the prologue of whatever follows it. */
    if (number == RS_REG_LR && path->registers[number].kind == UNKNOWN)
        return false;
    if (place.kind != RELATIVE || number < RS_REG_X19 || number == RS_REG_SP)
        return true;
    if (save == MAX_SAVES)
        return false;
    path->saves[save].place = place;
    path->saves[save].value = path->registers[number];
    path->save_count = MAX(path->save_count, save + 1);
    return true;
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
    struct access access = {.is_load = operation != 0,
                            .whole_words = !is_vector && size == 3 && operation < 2,
                            .count = !is_vector};
    if (a64_bits(word, 24, 1)) {
        access.offset = (int64_t)a64_bits(word, 10, 12) << size;
    } else if (a64_bits(word, 21, 1)) { /* indexed by a register, or atomic */
        access.whole_words = false;
        access.is_load |= mode != 2;
    } else {
        access.offset = mode == 1 ? 0 : a64_signed(word, 12, 9);
        access.step = mode & 1 ? a64_signed(word, 12, 9) : 0;
    }
    return access;
}

static enum outcome run_access(struct path *path, uint32_t word)
{
    unsigned numbers[] = {a64_bits(word, 0, 5), a64_bits(word, 10, 5)};
    struct value *base = &path->registers[a64_bits(word, 5, 5)];
    if (!a64_bits(word, 29, 1)) { /* a literal, an exclusive access, or several vectors */
        if (!a64_bits(word, 26, 1))
            set(path, numbers[0], (struct value){UNKNOWN});
        else if (!a64_bits(word, 28, 1) && a64_bits(word, 23, 1))
            *base = (struct value){UNKNOWN};
        return GOES_ON;
    }
    struct access access = a64_bits(word, 28, 1) ? decode_single(word) : decode_pair(word);
    struct value place = access.whole_words ? plus(*base, access.offset) : (struct value){UNKNOWN};
    *base = plus(*base, access.step);
    for (unsigned i = 0; i < access.count; i++)
        if (!move_word(path, access.is_load, numbers[i], plus(place, 8ll * i)))
            return LOST;
    return GOES_ON;
}

static void run_arithmetic(struct path *path, uint32_t word)
{
    unsigned to = a64_bits(word, 0, 5);
    struct value first = path->registers[a64_bits(word, 5, 5)];
    struct value second = get(path, a64_bits(word, 16, 5));
    int64_t sign = a64_bits(word, 30, 1) ? -1 : 1;
    struct value result = {UNKNOWN};
    if ((word & 0xbf800000) == 0x91000000) /* add or sub, with a constant */
        result = plus(first, sign * (a64_bits(word, 10, 12) << 12 * a64_bits(word, 22, 1)));
    else if ((word & 0xbfe0fc00) == 0x8b206000 && second.kind == CONSTANT)
        result = plus(first, sign * second.offset);
    else if ((word & 0xffe0ffe0) == 0xaa0003e0) /* mov */
        result = second;
    else if ((word & 0x7fe00000) == 0x52800000) /* movz */
        result = (struct value){CONSTANT, 0, (int32_t)a64_bits(word, 5, 16)};

    bool can_set_sp = (word & 0x3f000000) == 0x11000000 || (word & 0x3fe00000) == 0x0b200000 ||
                      ((word & 0x1f800000) == 0x12000000 && a64_bits(word, 29, 2) != 3);
    if (to != RS_REG_SP || can_set_sp)
        path->registers[to] = result;
}

/* Of the vector and floating-point instructions, few write a general register. */
static void run_vector(struct path *path, uint32_t word)
{
    unsigned to = a64_bits(word, 0, 5);
    unsigned operation = a64_bits(word, 16, 3);
    bool to_vector = operation == 2 || operation == 3 || operation == 7;
    bool converts = (word & 0x5f20fc00) == 0x1e200000 && !to_vector;
    if (converts || (word & 0xbfe0ec00) == 0x0e002c00)
        set(path, to, (struct value){UNKNOWN});
    else if ((word & 0xffa0f800) == 0x04205000) /* addvl, addpl */
        path->registers[to] = (struct value){UNKNOWN};
}

/* Sets `other` to where a conditional branch may go instead. */
static enum outcome run_branch(struct path *path, uint32_t word, uint64_t address, uint64_t *other)
{
    if (a64_is_b(word)) {
        path->pc = a64_target(word, address);
    } else if (a64_is_bl(word) || a64_is_blr(word)) {
        memset(path->registers, 0, RS_REG_X19 * sizeof(struct value));
        path->registers[RS_REG_LR].kind = UNKNOWN;
    } else if ((word & 0xff000000) == 0x54000000 || (word & 0x7e000000) == 0x34000000) {
        *other = address + (uint64_t)(a64_signed(word, 5, 19) * 4);
    } else if ((word & 0x7e000000) == 0x36000000) {
        *other = address + (uint64_t)(a64_signed(word, 5, 14) * 4);
    } else if ((word & 0xfffff000) == 0xd65f0000) { /* ret, retaa, retab */
        if (!a64_bits(word, 11, 1))
            path->registers[RS_REG_LR] = get(path, a64_bits(word, 5, 5));
        return RETURNS;
    } else if (word == A64_SVC) {
        path->registers[RS_REG_X0].kind = UNKNOWN;
    } else if ((word & 0xffc00000) != 0xd5000000) { /* a jump to a register, or a trap */
        return LOST;
    } else if (a64_bits(word, 21, 1)) { /* mrs */
        set(path, a64_bits(word, 0, 5), (struct value){UNKNOWN});
    }
    return GOES_ON;
}

static enum outcome run(struct path *path, uint32_t word, uint64_t *other)
{
    uint64_t address = path->pc;
    unsigned group = a64_bits(word, 25, 4);
    path->pc += 4;
    if ((group & 0xe) == 0xa)
        return run_branch(path, word, address, other);
    if ((group & 5) == 4)
        return run_access(path, word);
    if ((group & 0xe) == 8 || (group & 7) == 5)
        run_arithmetic(path, word);
    else if ((group & 7) == 7 || group == 2)
        run_vector(path, word);
    else
        return LOST;
    return GOES_ON;
}

static struct cfi_rule rule_of(struct value value, unsigned number, struct value cfa)
{
    if (value.kind == RELATIVE && value.base == number && value.offset == 0)
        return (struct cfi_rule){.kind = CFI_SAME};
    if (value.kind == RELATIVE)
        return (struct cfi_rule){
            .kind = CFI_IS_REGISTER, .number = value.base, .offset = value.offset};
    if (value.kind == LOADED && value.base == cfa.base)
        return (struct cfi_rule){.kind = CFI_AT_OFFSET,
                                 .offset = (int64_t)value.offset - cfa.offset};
    return (struct cfi_rule){.kind = CFI_UNDEFINED};
}

static enum flow_result describe(const struct path *path, struct cfi_row *row)
{
    struct value lr = path->registers[RS_REG_LR];
    struct value cfa = path->registers[RS_REG_SP];
    bool exact = cfa.kind == RELATIVE && (lr.kind != LOADED || lr.base == cfa.base);
    if (!exact && lr.kind == LOADED)
        cfa = plus((struct value){RELATIVE, lr.base, lr.offset}, 8);
    /* Any other base is a switch of stacks, after which the return is not to our caller. */
    if (cfa.kind != RELATIVE || (cfa.base != RS_REG_SP && cfa.base != RS_REG_FP) || cfa.offset < 0)
        return FLOW_NO_RETURN;
    *row = (struct cfi_row){
        .return_register = RS_REG_LR,
        .cfa = {.kind = CFI_IS_REGISTER, .number = cfa.base, .offset = cfa.offset}};
    for (unsigned number = 0; number < RS_REG_SP; number++)
        row->registers[number] = rule_of(path->registers[number], number, cfa);
    if (row->registers[RS_REG_LR].kind == CFI_UNDEFINED)
        return FLOW_NO_RETURN;
    return exact ? FLOW_EXACT : FLOW_LEAST_SP;
}

/*
 * Code may be reached again with its return address intact, after a path through a call that never
 * returns had lost it; so that is part of the key.
 */
static bool is_new(uint64_t *seen, const struct path *path)
{
    uint64_t key = path->pc << 2 | (path->registers[RS_REG_LR].kind == UNKNOWN ? 2 : 1);
    size_t slot = (key * 0x9e3779b97f4a7c15ull >> 32) % SEEN_SLOTS;
    while (seen[slot] && seen[slot] != key)
        slot = (slot + 1) % SEEN_SLOTS;
    bool unseen = !seen[slot];
    seen[slot] = key;
    return unseen;
}

enum flow_result flow_find_row(const struct flow_code *code, uint64_t address, struct cfi_row *row)
{
    uint64_t seen[SEEN_SLOTS] = {0};
    struct path waiting[MAX_BRANCHES];
    size_t count = 0;
    struct path path = {.pc = address};
    for (unsigned number = 0; number < RS_REG_PC; number++)
        path.registers[number] = (struct value){RELATIVE, (uint8_t)number, 0};
    for (int step = 0; step < MAX_STEPS; step++) {
        uint32_t word;
        uint64_t other = 0;
        enum outcome outcome = is_new(seen, &path) && code->read(code->context, path.pc, &word)
                                   ? run(&path, word, &other)
                                   : LOST;
        enum flow_result result = outcome == RETURNS ? describe(&path, row) : FLOW_NO_RETURN;
        if (result != FLOW_NO_RETURN)
            return result;
        if (other && count < MAX_BRANCHES) {
            waiting[count] = path;
            waiting[count++].pc = other;
        }
        if (outcome != GOES_ON && count == 0)
            break;
        if (outcome != GOES_ON)
            path = waiting[--count];
    }
    return FLOW_NO_RETURN;
}
