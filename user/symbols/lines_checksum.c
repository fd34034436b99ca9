#include "symbols/lines_checksum.h"

#include <dwarf.h>
#include <string.h>

/* libdw has unpacked the section in place. */
static struct cursor line_section(const struct dwarf_file *file)
{
    Elf *elf = dwarf_getelf(file->dwarf);
    size_t names;
    GElf_Shdr header;
    if (elf_getshdrstrndx(elf, &names))
        return cursor_over(NULL, 0);
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        const char *name =
            gelf_getshdr(section, &header) ? elf_strptr(elf, names, header.sh_name) : NULL;
        if (!name || strcmp(name, ".debug_line") != 0)
            continue;
        const Elf_Data *data = elf_getdata(section, NULL);
        if (data && data->d_buf)
            return cursor_over(data->d_buf, data->d_size);
    }
    return cursor_over(NULL, 0);
}

static void skip_value(struct cursor *in, uint64_t form, size_t offset_size)
{
    switch (form) {
    case DW_FORM_string:
        cursor_string(in);
        break;
    case DW_FORM_udata:
        cursor_uleb(in);
        break;
    case DW_FORM_strp:
    case DW_FORM_line_strp:
    case DW_FORM_GNU_strp_alt:
        cursor_take(in, offset_size);
        break;
    case DW_FORM_data1:
        cursor_take(in, 1);
        break;
    case DW_FORM_data2:
        cursor_take(in, 2);
        break;
    case DW_FORM_data16:
        cursor_take(in, LINES_CHECKSUM_SIZE);
        break;
    default:
        cursor_fail(in);
    }
}

/* Reads a table of folders or of files. Returns the checksum of one entry, or NULL. */
static const uint8_t *read_table(struct cursor *in, size_t offset_size, size_t wanted)
{
    uint8_t fields = cursor_byte(in);
    struct cursor format = *in;
    for (unsigned i = 0; i < 2u * fields; i++)
        cursor_uleb(in);
    uint64_t count = cursor_uleb(in);
    for (uint64_t entry = 0; fields && entry < count && !in->failed; entry++) {
        struct cursor field = format;
        for (unsigned i = 0; i < fields; i++) {
            uint64_t content = cursor_uleb(&field);
            uint64_t form = cursor_uleb(&field);
            if (entry == wanted && content == DW_LNCT_MD5 && form == DW_FORM_data16)
                return cursor_take(in, LINES_CHECKSUM_SIZE);
            skip_value(in, form, offset_size);
        }
    }
    return NULL;
}

bool lines_checksum_find(const struct dwarf_file *file, Dwarf_Die *unit, size_t index,
                         uint8_t checksum[LINES_CHECKSUM_SIZE])
{
    Dwarf_Attribute attribute;
    Dwarf_Word offset;
    if (dwarf_formudata(dwarf_attr(unit, DW_AT_stmt_list, &attribute), &offset))
        return false;
    struct cursor in = line_section(file);
    cursor_take(&in, offset);
    size_t offset_size = cursor_fixed(&in, 4) == UINT32_MAX ? 8 : 4;
    cursor_take(&in, offset_size == 8 ? 8 : 0);
    if (cursor_fixed(&in, 2) != 5)
        return false;
    /* Two sizes, the header's length, and five bytes that describe the line program. */
    cursor_take(&in, 2 + offset_size + 5);
    uint8_t opcode_base = cursor_byte(&in);
    cursor_take(&in, opcode_base ? opcode_base - 1u : 0);
    read_table(&in, offset_size, SIZE_MAX);
    const uint8_t *found = read_table(&in, offset_size, index);
    /* GNU as writes zeros for a file that it was given no checksum for. */
    static const uint8_t none[LINES_CHECKSUM_SIZE];
    if (!found || in.failed || memcmp(found, none, sizeof(none)) == 0)
        return false;
    memcpy(checksum, found, LINES_CHECKSUM_SIZE);
    return true;
}
