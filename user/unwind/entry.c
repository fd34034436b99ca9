#include "unwind/entry.h"

#include <dwarf.h>

static size_t address_size(const struct elf_data *section)
{
    return section->is_32_bit ? 4 : 8;
}

uint64_t cfi_read_pointer(struct cursor *in, uint8_t encoding, const struct elf_data *section)
{
    uint64_t base = 0;
    if ((encoding & 0x70) == DW_EH_PE_pcrel && !in->failed)
        base = section->address + (uint64_t)(in->at - section->bytes);
    else if (encoding & 0x70)
        cursor_fail(in);

    switch (encoding & 0x0f) {
    case DW_EH_PE_absptr:
        return base + cursor_fixed(in, address_size(section));
    case DW_EH_PE_udata8:
    case DW_EH_PE_sdata8:
        return base + cursor_fixed(in, 8);
    case DW_EH_PE_udata2:
        return base + cursor_fixed(in, 2);
    case DW_EH_PE_udata4:
        return base + cursor_fixed(in, 4);
    case DW_EH_PE_sdata2:
        return base + (uint64_t)cursor_fixed_signed(in, 2);
    case DW_EH_PE_sdata4:
        return base + (uint64_t)cursor_fixed_signed(in, 4);
    case DW_EH_PE_uleb128:
        return base + cursor_uleb(in);
    case DW_EH_PE_sleb128:
        return base + (uint64_t)cursor_sleb(in);
    default:
        cursor_fail(in);
        return 0;
    }
}

bool cfi_read_framing(struct cursor in, enum cfi_source source, uint64_t offset,
                      struct cfi_framing *framing)
{
    uint64_t length = cursor_fixed(&in, 4);
    bool wide = length == UINT32_MAX;
    if (wide)
        length = cursor_fixed(&in, 8);
    framing->id_at = wide ? 12 : 4;
    framing->id_size = wide && source == CFI_DEBUG_FRAME ? 8 : 4;
    framing->size = framing->id_at + length;
    uint64_t id = cursor_fixed(&in, framing->id_size);
    framing->is_common =
        source == CFI_EH_FRAME ? id == 0 : id == UINT64_MAX >> (64 - 8 * framing->id_size);
    framing->common_offset = source == CFI_EH_FRAME ? offset + framing->id_at - id : id;
    return !in.failed && length >= framing->id_size && length <= UINT32_MAX;
}

/* `body` gets what follows the id. */
static bool open_entry(const struct elf_data *section, enum cfi_source source, uint64_t offset,
                       struct cfi_framing *framing, struct cursor *body)
{
    struct cursor in = elf_data_from(section, offset);
    if (!cfi_read_framing(in, source, offset, framing))
        return false;
    *body = cursor_split(&in, framing->size);
    cursor_take(body, framing->id_at + framing->id_size);
    return !body->failed;
}

static bool parse_augmentation(struct cursor data, const char *letters,
                               const struct elf_data *section, struct cfi_common *common)
{
    for (; *letters; letters++) {
        if (*letters == 'R')
            common->pointer_encoding = cursor_byte(&data);
        else if (*letters == 'S')
            common->signal_frame = true;
        else if (*letters == 'L')
            cursor_byte(&data);
        else if (*letters == 'P')
            cfi_read_pointer(&data, cursor_byte(&data) & 0x0f, section);
        else if (*letters != 'B' && *letters != 'G')
            return false;
    }
    return !data.failed;
}

static void parse_common(const struct elf_data *section, enum cfi_source source, uint64_t offset,
                         struct cfi_common *common)
{
    *common = (struct cfi_common){.offset = offset};
    struct cfi_framing framing;
    struct cursor body;
    if (!open_entry(section, source, offset, &framing, &body) || !framing.is_common)
        return;
    struct cursor *in = &body;
    uint8_t version = cursor_byte(in);
    const char *augmentation = cursor_string(in);
    /* The sizes of an address and of a segment. */
    if (version >= 4 && cursor_fixed(in, 2) != address_size(section))
        return;
    common->code_alignment = cursor_uleb(in);
    common->data_alignment = cursor_sleb(in);
    common->return_register = version == 1 ? cursor_byte(in) : cursor_uleb(in);
    common->has_augmentation_data = *augmentation == 'z';
    struct cursor data = cursor_split(in, common->has_augmentation_data ? cursor_uleb(in) : 0);
    common->instructions = *in;
    common->valid =
        parse_augmentation(data, augmentation + common->has_augmentation_data, section, common) &&
        common->return_register < RS_REG_COUNT;
}

enum cfi_entry_result cfi_parse_entry(const struct elf_data *section, enum cfi_source source,
                                      uint64_t *offset, struct cfi_entry *entry)
{
    struct cfi_framing framing;
    struct cursor body;
    if (!open_entry(section, source, *offset, &framing, &body))
        return CFI_ENTRY_END;
    *offset += framing.size;
    if (framing.is_common)
        return CFI_ENTRY_OTHER;
    if (!entry->common.valid || entry->common.offset != framing.common_offset)
        parse_common(section, source, framing.common_offset, &entry->common);

    struct cursor *in = &body;
    entry->start = cfi_read_pointer(in, entry->common.pointer_encoding, section);
    entry->size = cfi_read_pointer(in, entry->common.pointer_encoding & 0x0f, section);
    if (entry->common.has_augmentation_data)
        cursor_take(in, cursor_uleb(in));
    entry->instructions = *in;
    /* Linkers leave the entries of discarded code in place, with an address of 0 or -1. */
    bool real =
        entry->start != 0 && entry->size <= UINT32_MAX && entry->start + entry->size > entry->start;
    return entry->common.valid && !in->failed && real ? CFI_ENTRY_FUNCTION : CFI_ENTRY_OTHER;
}
