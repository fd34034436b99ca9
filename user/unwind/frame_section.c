#include "unwind/frame_section.h"

#include <dwarf.h>
#include <errno.h>

#include "base/cleanup.h"
#include "base/map.h"
#include "base/trim.h"
#include "elf/reader.h"
#include "unwind/entry.h"

#define HEADER_SIZE 20
#define RUN_SIZE 16384
#define MAX_ENTRY_SIZE (4u << 20)
/* How many entries of the table before a range are tried, to find one that is not damaged. */
#define MAX_LOOK_BACK 1024

/* The only encoding of the table that linkers write, and that the C runtime searches. */
#define TABLE_ENCODING (DW_EH_PE_datarel | DW_EH_PE_sdata4)

struct table_entry {
    int32_t start;
    int32_t entry;
};

void frame_section_find_eh(struct frame_section *section, const struct elf_file *file)
{
    *section = (struct frame_section){.source = CFI_EH_FRAME};
    bool has_section = elf_find_span(file, ".eh_frame", &section->span) == 0;
    GElf_Phdr segment;
    CLEANUP(elf_data_deinit) struct elf_data header = {0};
    if (!elf_find_segment(file, PT_GNU_EH_FRAME, &segment) ||
        elf_read_loaded(file, segment.p_vaddr, HEADER_SIZE, &header))
        return;
    struct cursor in = elf_data_from(&header, 0);
    uint8_t version = cursor_byte(&in);
    uint8_t address_encoding = cursor_byte(&in);
    uint8_t count_encoding = cursor_byte(&in);
    uint8_t table_encoding = cursor_byte(&in);
    uint64_t address = cfi_read_pointer(&in, address_encoding, &header);
    if (version != 1 || in.failed)
        return;
    /* Without section headers, only the terminating entry says where it ends. */
    if (!has_section)
        elf_loaded_span(file, address, UINT64_MAX, &section->span);

    uint64_t count = cfi_read_pointer(&in, count_encoding, &header);
    if (in.failed || table_encoding != TABLE_ENCODING || address != section->span.address ||
        count > section->span.size / sizeof(struct table_entry))
        return;
    section->table_base = segment.p_vaddr;
    elf_loaded_span(file, segment.p_vaddr + header.size - cursor_left(&in),
                    count * sizeof(struct table_entry), &section->table);
}

void frame_section_deinit(struct frame_section *section)
{
    array_free(&section->runs);
}

/* Builds a small section out of entries of the real one. */
struct copier {
    const struct frame_section *section;
    size_t most;
    struct elf_reader entries;
    struct elf_reader commons;
    struct map common_at; /* from a CIE's offset in the real section to its copy's, plus one */
    struct cfi_entry parsed;
    struct buffer out;
};

static struct copier copier_make(const struct frame_section *section, int fd, size_t most)
{
    return (struct copier){.section = section,
                           .most = most,
                           .entries = elf_reader_over(fd, &section->span, RUN_SIZE),
                           .commons = elf_reader_over(fd, &section->span, 4096)};
}

static void copier_deinit(struct copier *copier)
{
    elf_reader_deinit(&copier->entries);
    elf_reader_deinit(&copier->commons);
    map_deinit(&copier->common_at);
    buffer_deinit(&copier->out);
}

/* All of an entry's bytes, valid until the reader's next use; NULL if the section ends here. */
static const uint8_t *read_entry(struct elf_reader *reader, enum cfi_source source, uint64_t offset,
                                 struct cfi_framing *framing)
{
    struct cursor in = elf_reader_at(reader, offset, CFI_FRAMING_SIZE);
    if (!cfi_read_framing(in, source, offset, framing) || framing->size > MAX_ENTRY_SIZE)
        return NULL;
    in = elf_reader_at(reader, offset, framing->size);
    return cursor_take(&in, framing->size);
}

/* Returns where the copy is, plus one; or 0. */
static uint64_t copy_common(struct copier *copier, uint64_t offset)
{
    uint64_t place = map_get(&copier->common_at, offset);
    if (place)
        return place;
    struct cfi_framing framing;
    const uint8_t *bytes = read_entry(&copier->commons, copier->section->source, offset, &framing);
    place = copier->out.size + 1;
    if (!bytes || !framing.is_common || map_put(&copier->common_at, offset, place))
        return 0;
    buffer_put(&copier->out, bytes, framing.size);
    return place;
}

/* Undoes the copying of the last function. */
static void take_back(struct copier *copier, const struct cfi_function *function)
{
    copier->out.size = function->entry - 4u;
}

/* Copies an FDE, and its CIE if that is new. Returns false if it is no function's. */
static bool copy_function(struct copier *copier, uint64_t offset, const uint8_t *bytes,
                          const struct cfi_framing *framing, struct cfi_function *function)
{
    if (framing->is_common || copier->out.size > copier->most)
        return false;
    uint64_t common = copy_common(copier, framing->common_offset);
    if (!common)
        return false;
    buffer_put_fixed(&copier->out, offset, 4);
    uint64_t at = copier->out.size;
    buffer_put(&copier->out, bytes, framing->size);
    if (copier->out.failed)
        return false;
    const struct frame_section *section = copier->section;
    uint64_t id = section->source == CFI_EH_FRAME ? at + framing->id_at - (common - 1) : common - 1;
    memcpy(copier->out.data + at + framing->id_at, &id, framing->id_size);

    struct elf_data copy = {copier->out.data, copier->out.size, section->span.address + offset - at,
                            section->span.is_32_bit};
    enum cfi_entry_result result =
        cfi_parse_entry(&copy, section->source, &(uint64_t){at}, &copier->parsed);
    *function = (struct cfi_function){copier->parsed.start, (uint32_t)copier->parsed.size,
                                      section->source, (uint32_t)at};
    if (result != CFI_ENTRY_FUNCTION)
        take_back(copier, function);
    return result == CFI_ENTRY_FUNCTION;
}

static bool copy_function_at(struct copier *copier, uint64_t offset, struct cfi_function *function)
{
    struct cfi_framing framing;
    const uint8_t *bytes = read_entry(&copier->entries, copier->section->source, offset, &framing);
    return bytes && copy_function(copier, offset, bytes, &framing, function);
}

/* A row of the table, as the function's address and its FDE's offset in the section. */
struct located {
    uint64_t start;
    uint64_t offset;
};

static struct located read_table(const struct frame_section *section, struct elf_reader *table,
                                 uint64_t index)
{
    struct table_entry entry = {0};
    elf_reader_copy(table, index * sizeof(entry), &entry, sizeof(entry));
    return (struct located){section->table_base + (uint64_t)entry.start,
                            section->table_base + (uint64_t)entry.entry - section->span.address};
}

static uint64_t table_count(const struct frame_section *section)
{
    return section->table.size / sizeof(struct table_entry);
}

/* Returns -EBADMSG unless the table is sorted and leads only into the section. */
static int index_by_table(const struct frame_section *section, int fd, struct splits *splits)
{
    CLEANUP(elf_reader_deinit)
    struct elf_reader table = elf_reader_over(fd, &section->table, ELF_READER_STREAM);
    uint64_t last = 0;
    for (uint64_t i = 0; i < table_count(section); i++) {
        struct located function = read_table(section, &table, i);
        if (function.start < last || function.offset >= section->span.size)
            return -EBADMSG;
        last = function.start;
        if (splits_note(splits, function.start))
            return -ENOMEM;
    }
    return table_count(section) ? 0 : -EBADMSG;
}

static int note_in_run(struct frame_section *section, uint64_t offset, uint64_t end, uint64_t start)
{
    size_t count = section->runs.count;
    if (count == 0 || offset - section->runs.items[count - 1].offset >= RUN_SIZE)
        return array_push(&section->runs, (struct frame_run){offset, end, start, start});
    struct frame_run *run = &section->runs.items[count - 1];
    *run = (struct frame_run){run->offset, end, MIN(run->lowest, start), MAX(run->highest, start)};
    return 0;
}

static int index_by_scan(struct frame_section *section, int fd, struct splits *splits)
{
    CLEANUP(copier_deinit) struct copier copier = copier_make(section, fd, MAX_ENTRY_SIZE);
    struct cfi_framing framing;
    for (uint64_t offset = 0;; offset += framing.size) {
        const uint8_t *bytes = read_entry(&copier.entries, section->source, offset, &framing);
        if (!bytes)
            break;
        struct cfi_function function;
        if (!copy_function(&copier, offset, bytes, &framing, &function))
            continue;
        take_back(&copier, &function);
        if (splits_note(splits, function.start) ||
            note_in_run(section, offset, offset + framing.size, function.start))
            return -ENOMEM;
    }
    array_trim(&section->runs);
    return copier.out.failed ? -ENOMEM : 0;
}

int frame_section_index(struct frame_section *section, int fd, struct splits *splits)
{
    int status = index_by_table(section, fd, splits);
    if (status != -EBADMSG)
        return status;
    section->table = (struct elf_span){0};
    return index_by_scan(section, fd, splits);
}

/* How many functions of the table start at or before the address. */
static uint64_t table_rank(const struct frame_section *section, struct elf_reader *table,
                           uint64_t address)
{
    uint64_t low = 0;
    for (uint64_t high = table_count(section); low < high;) {
        uint64_t middle = low + (high - low) / 2;
        if (read_table(section, table, middle).start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The table's first row for the last sound function that starts at or before the address. */
static uint64_t first_row_needed(struct copier *copier, struct elf_reader *table, uint64_t address)
{
    const struct frame_section *section = copier->section;
    uint64_t rank = table_rank(section, table, address);
    for (uint64_t back = 1; back <= MIN(rank, MAX_LOOK_BACK); back++) {
        struct cfi_function function;
        if (!copy_function_at(copier, read_table(section, table, rank - back).offset, &function))
            continue;
        take_back(copier, &function);
        return MIN(rank - back, table_rank(section, table, function.start - 1));
    }
    return rank;
}

static int compare_offsets(const void *left, const void *right)
{
    return COMPARE(*(const uint32_t *)left, *(const uint32_t *)right);
}

static int copy_by_table(struct copier *copier, int fd, struct cfi *piece)
{
    const struct frame_section *section = copier->section;
    CLEANUP(elf_reader_deinit) struct elf_reader table = elf_reader_over(fd, &section->table, 4096);
    uint64_t first = first_row_needed(copier, &table, piece->range.start);
    uint64_t end = table_rank(section, &table, piece->range.end);
    size_t count = first < end ? MIN(end - first, copier->most / CFI_FRAMING_SIZE) : 0;
    AUTO_FREE uint32_t *offsets = calloc(count + 1, sizeof(*offsets));
    if (!offsets || array_reserve(&piece->functions, count))
        return -ENOMEM;
    /* In the order of the section, so that each block of it is read once. */
    bool sorted = true;
    for (size_t i = 0; i < count; i++) {
        offsets[i] = (uint32_t)read_table(section, &table, first + i).offset;
        sorted &= i == 0 || offsets[i - 1] <= offsets[i];
    }
    if (!sorted)
        qsort(offsets, count, sizeof(*offsets), compare_offsets);
    for (size_t i = 0; i < count; i++) {
        struct cfi_function function;
        if (copy_function_at(copier, offsets[i], &function))
            piece->functions.items[piece->functions.count++] = function;
    }
    return 0;
}

/* The last function before a range. A compressed section cannot go back for it, so it is kept. */
struct predecessor {
    uint64_t start; /* 0 if there is none yet */
    uint64_t offset;
    struct cfi_framing framing;
    struct buffer bytes;
};

static void predecessor_deinit(struct predecessor *predecessor)
{
    buffer_deinit(&predecessor->bytes);
}

static int copy_run(struct copier *copier, const struct frame_run *run, struct predecessor *before,
                    struct cfi *piece)
{
    struct cfi_framing framing;
    for (uint64_t offset = run->offset; offset < run->end; offset += framing.size) {
        const uint8_t *bytes =
            read_entry(&copier->entries, copier->section->source, offset, &framing);
        if (!bytes)
            break;
        struct cfi_function function;
        if (!copy_function(copier, offset, bytes, &framing, &function))
            continue;
        if (function.start > piece->range.start && function.start <= piece->range.end) {
            if (array_push(&piece->functions, function))
                return -ENOMEM;
            continue;
        }
        take_back(copier, &function);
        if (function.start > piece->range.start || function.start <= before->start)
            continue;
        *before = (struct predecessor){function.start, offset, framing, before->bytes};
        before->bytes.size = 0;
        buffer_put(&before->bytes, bytes, framing.size);
    }
    return before->bytes.failed ? -ENOMEM : 0;
}

static int copy_by_runs(struct copier *copier, struct cfi *piece)
{
    uint64_t from = 0; /* the last function before the range starts no earlier than this */
    array_for_each(run, &copier->section->runs)
        if (run->highest <= piece->range.start)
            from = MAX(from, run->highest);
    CLEANUP(predecessor_deinit) struct predecessor before = {0};
    array_for_each(run, &copier->section->runs) {
        if (run->highest < from || run->lowest > piece->range.end)
            continue;
        if (copy_run(copier, run, &before, piece))
            return -ENOMEM;
    }
    struct cfi_function function;
    if (!before.start ||
        !copy_function(copier, before.offset, before.bytes.data, &before.framing, &function))
        return 0;
    return array_push(&piece->functions, function);
}

int frame_section_copy(const struct frame_section *section, int fd, size_t most, struct cfi *piece)
{
    CLEANUP(copier_deinit) struct copier copier = copier_make(section, fd, most);
    int status =
        section->table.size ? copy_by_table(&copier, fd, piece) : copy_by_runs(&copier, piece);
    if (status || copier.out.failed)
        return -ENOMEM;
    buffer_trim(&copier.out);
    piece->sections[section->source] = (struct elf_data){
        TAKE(copier.out.data), copier.out.size, section->span.address, section->span.is_32_bit};
    return 0;
}
