#include "unwind/x86_64/encoding.h"

#include "abi/x86_64_forms.h"
#include "base/numbers.h"

#define MAX_SIZE 15
#define REX_W 8
#define REX_R 4
#define REX_X 2
#define REX_B 1

struct reading {
    struct cursor in;
    struct encoding *out;
    uint8_t rex;
    bool short_address;
    bool other_segment;
};

/* Returns the first byte that is no prefix. */
static uint8_t read_prefixes(struct reading *reading)
{
    for (;;) {
        uint8_t byte = cursor_byte(&reading->in);
        if ((byte & 0xf0) == 0x40) {
            reading->rex = byte;
            continue;
        }
        if (byte == 0x66)
            reading->out->is_short = true;
        else if (byte == 0x67)
            reading->short_address = true;
        else if (byte == 0xf2 || byte == 0xf3)
            reading->out->repeat = byte;
        else if (byte == 0x64 || byte == 0x65)
            reading->other_segment = true;
        else if (byte == 0x3e)
            reading->out->no_track = true;
        else if (byte != 0x26 && byte != 0x2e && byte != 0x36 && byte != 0xf0)
            return byte;
        /* REX counts only as the last prefix. */
        reading->rex = 0;
    }
}

static void read_vector_prefix(struct reading *reading, uint8_t lead)
{
    struct encoding *out = reading->out;
    uint8_t first = cursor_byte(&reading->in);
    uint8_t second = first;
    out->is_vector = true;
    out->is_evex = lead == 0x62;
    out->map = MAP_0F;
    reading->rex = first & 0x80 ? 0 : REX_R;
    if (lead != 0xc5) {
        second = cursor_byte(&reading->in);
        reading->rex = (uint8_t)((~first >> 5 & 7) | (second & 0x80 ? REX_W : 0));
        out->map = first & (out->is_evex ? 0x0f : 0x1f);
    }
    if (out->is_evex)
        cursor_byte(&reading->in);
    static const uint8_t repeats[] = {0, 0, 0xf3, 0xf2};
    out->extra = ~second >> 3 & 15;
    out->is_short = (second & 3) == 1;
    out->repeat = repeats[second & 3];
    out->opcode = cursor_byte(&reading->in);
}

static char vector_form(const struct encoding *out, uint8_t lead)
{
    if (lead == 0x8f) {
        if (out->map == MAP_XOP_8)
            return 'B';
        if (out->map == MAP_XOP_A)
            return 'D';
        return out->map == MAP_XOP_9 ? 'm' : 'x';
    }
    if (out->map == MAP_0F3A)
        return 'B';
    if (out->map != MAP_0F) {
        bool is_half = out->is_evex && (out->map == MAP_HALF || out->map == MAP_HALF + 1);
        return out->map == MAP_0F38 || is_half ? 'm' : 'x';
    }
    if (out->opcode == 0x77)
        return '.';
    if (escaped_forms[out->opcode] == 'B')
        return 'B';
    return escaped_forms[out->opcode] == 'm' ? 'm' : 'x';
}

/* Returns a letter as in the tables; or D for ModRM and 4 bytes, W for ModRM and 2. */
static char read_opcode(struct reading *reading)
{
    struct encoding *out = reading->out;
    uint8_t lead = read_prefixes(reading);
    struct cursor ahead = reading->in;
    bool is_xop = lead == 0x8f && (cursor_byte(&ahead) & 0x1f) >= MAP_XOP_8;
    if (lead == 0xc4 || lead == 0xc5 || lead == 0x62 || is_xop) {
        read_vector_prefix(reading, lead);
        return vector_form(out, lead);
    }
    out->opcode = lead;
    if (lead != 0x0f)
        return plain_forms[lead];
    out->map = MAP_0F;
    out->opcode = cursor_byte(&reading->in);
    if (out->opcode == 0x78 && (out->is_short || out->repeat))
        return 'W'; /* AMD's extrq and insertq */
    if (out->opcode != 0x38 && out->opcode != 0x3a)
        return escaped_forms[out->opcode];
    out->map = out->opcode == 0x38 ? MAP_0F38 : MAP_0F3A;
    out->opcode = cursor_byte(&reading->in);
    return out->map == MAP_0F38 ? 'm' : 'B';
}

static uint8_t extended(const struct reading *reading, unsigned number, unsigned bit)
{
    return (uint8_t)((number & 7) | (reading->rex & bit ? 8 : 0));
}

static void read_operand(struct reading *reading)
{
    struct encoding *out = reading->out;
    uint8_t modrm = cursor_byte(&reading->in);
    unsigned mode = modrm >> 6;
    out->reg = extended(reading, modrm >> 3, REX_R);
    out->rm = extended(reading, modrm, REX_B);
    out->in_memory = mode != 3;
    if (!out->in_memory)
        return;
    uint8_t base = out->rm;
    if ((modrm & 7) == 4) {
        uint8_t sib = cursor_byte(&reading->in);
        base = extended(reading, sib, REX_B);
        out->has_index = extended(reading, sib >> 3, REX_X) != 4;
    }
    bool lacks_base = mode == 0 && (base & 7) == 5;
    out->by_pc = lacks_base && (modrm & 7) == 5;
    if (mode != 0 || lacks_base)
        out->displacement = (int32_t)cursor_fixed_signed(&reading->in, mode == 1 ? 1 : 4);
    if (!lacks_base && !out->has_index && !reading->short_address && !reading->other_segment)
        out->base = base;
}

static size_t immediate_size(const struct reading *reading, char form)
{
    const struct encoding *out = reading->out;
    size_t usual = out->is_short && !out->is_wide ? 2 : 4;
    switch (form) {
    case 'b':
    case 'B':
        return 1;
    case 'w':
    case 'W':
        return 2;
    case 'e':
        return 3;
    case 'd':
    case 'D':
        return 4;
    case 'z':
    case 'Z':
        return usual;
    case 'v':
        return out->is_wide ? 8 : usual;
    case 'a':
        return reading->short_address ? 4 : 8;
    case 't':
        if ((out->reg & 7) > 1)
            return 0;
        return out->opcode & 1 ? usual : 1;
    default:
        return 0;
    }
}

bool encoding_read(struct cursor in, struct encoding *encoding)
{
    *encoding = (struct encoding){.base = NO_BASE};
    struct reading reading = {.in = cursor_over(in.at, MIN(cursor_left(&in), (size_t)MAX_SIZE)),
                              .out = encoding};
    char form = read_opcode(&reading);
    encoding->has_rex = reading.rex != 0;
    encoding->is_wide = reading.rex & REX_W;
    encoding->rm = extended(&reading, encoding->opcode, REX_B);
    if (form == 'm' || form == 't' || (form >= 'A' && form <= 'Z'))
        read_operand(&reading);
    size_t size = immediate_size(&reading, form);
    if (size)
        encoding->immediate = cursor_fixed_signed(&reading.in, size);
    encoding->size = (uint8_t)(reading.in.at - in.at);
    return form != 'x' && !reading.in.failed;
}
