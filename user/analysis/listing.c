#include "analysis/listing.h"

#include <errno.h>
#include <inttypes.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "runtimes/extra_formats.h"
#include "symbols/demangle.h"
#include "unwind/cfi.h"

#define MAX_FUNCTION_SIZE (4 * MIB)
/* What is shown after the last sample of a function whose size is unknown. */
#define TAIL_SIZE 32

struct code {
    struct locations *locations;
    const struct disassembly_options *options;
    int fd;
    struct elf_file file;
    struct cfi cfi;
};

/* How debug info knows the function. */
struct identity {
    const char *symbol;
    uint32_t start_line;
};

void listing_deinit(struct listing *listing)
{
    array_for_each(part, &listing->parts)
        array_free(&part->rows);
    array_free(&listing->parts);
}

static void code_deinit(struct code *code)
{
    cfi_deinit(&code->cfi);
    elf_file_close(&code->file);
    cleanup_close(&code->fd);
}

static struct lines_query query_at(const struct locations *locations, uint32_t location,
                                   uint64_t address)
{
    struct lines_query query = locations_query(locations, &locations->all.items[location]);
    query.address = address;
    return query;
}

static int open_code(struct code *code, const struct annotated *function, struct error *error)
{
    if (function->kind == TRACE_FRAME_KERNEL)
        return error_set(error, -ENOENT,
                         "a trace does not identify the kernel's build; give its vmlinux and one "
                         "of these offsets to the kernel's scripts/faddr2line");
    struct lines_query query = query_at(code->locations, function->spots.items[0].location, 0);
    if (function->kind != TRACE_FRAME_NATIVE || *query.path != '/')
        return error_set(error, -ENOENT, "this code was only in memory, and is not in the trace");
    if (!*query.build_id && !*query.extra_id)
        return error_set(error, -ENOENT,
                         "%.200s has no build id, so nothing shows that it is the file that ran; "
                         "link it with -Wl,--build-id, and record again",
                         query.path);
    code->fd = lines_open_code(code->locations->lines, &query);
    if (code->fd < 0 || elf_file_open(&code->file, code->fd))
        return error_set(error, -ENOENT,
                         "%.200s %s; give the folder of a copy of the file that ran with "
                         "--debug-dir",
                         query.path,
                         code->fd == -ESTALE ? "has another build id than the one recorded"
                                             : "is not on this machine");
    cfi_init(&code->cfi, &(struct elf_origin){code->fd, -1, "", runtime_extra_formats});
    return 0;
}

static struct address_range range_of(const struct code *code, const struct listing_part *part)
{
    const struct annotation_spot *last = &part->spots[part->spot_count - 1];
    const struct cfi_function *known = cfi_find_function(&code->cfi, last->address);
    uint64_t end = known ? known->start + known->size : last->address + TAIL_SIZE;
    return (struct address_range){last->function, MIN(end, last->function + MAX_FUNCTION_SIZE)};
}

static int find_frames(const struct code *code, const struct listing_part *part, uint64_t address,
                       bool wants_name, const struct source_frame **frames)
{
    struct lines_query query = query_at(code->locations, part->location, address);
    query.wants_name = wants_name;
    return locations_find_lines(code->locations, &query, frames);
}

static struct identity identity_of(const struct code *code, const struct listing_part *part)
{
    const struct source_frame *frames;
    const struct annotation_spot *spot = part->spots;
    if (find_frames(code, part, spot->address, false, &frames) <= (int)spot->depth)
        return (struct identity){0};
    return (struct identity){frames[spot->depth].symbol, frames[spot->depth].start_line};
}

/* Returns whether the instruction is of the function. */
static bool find_line(const struct code *code, const struct listing_part *part,
                      struct identity identity, struct listing_row *row)
{
    const struct source_frame *frames;
    int count = find_frames(code, part, row->start, false, &frames);
    if (count <= 0)
        return !part->is_host;
    int own = count - 1;
    while (own > 0 && !(identity.symbol && frames[own].start_line == identity.start_line &&
                        strcmp(frames[own].symbol, identity.symbol) == 0))
        own--;
    const struct source_frame *innermost = &frames[count - 1];
    row->file = locations_intern_raw(code->locations, trace_text(innermost->file));
    row->line = innermost->line;
    row->own_line = frames[own].line;
    if (own < count - 1)
        row->inlined = locations_intern_raw(code->locations, trace_text(innermost->name));
    return own > 0 || !part->is_host;
}

static void put_symbol(const char *symbol, struct buffer *out)
{
    CLEANUP(buffer_deinit) struct buffer shown = {0};
    size_t length = strcspn(symbol, "@+");
    AUTO_FREE char *name = strndup(symbol, length);
    demangle_put(name ?: "", &shown);
    text_put_escaped(out, shown.data, shown.size);
    if (symbol[length] == '+' || strcmp(symbol + length, "@plt") == 0)
        buffer_put_text(out, symbol + length);
}

/* In a stripped file objdump names an address by the nearest exported symbol, which misleads. */
static void put_target(const struct code *code, const struct listing_part *part, uint64_t target,
                       const char *symbol, struct buffer *out)
{
    const struct locations *locations = code->locations;
    const struct cfi_function *function = cfi_find_function(&code->cfi, target);
    bool is_exact = *symbol && !strstr(symbol, "+0x") && !strstr(symbol, "-0x");
    const struct source_frame *frames;
    if (is_exact || (!function && *symbol && !strpbrk(symbol, "@-") && *symbol != '.')) {
        put_symbol(symbol, out);
    } else if (function && function->source != CFI_PLT_STUB) {
        size_t module = locations->modules.items[locations->all.items[part->location].module].name;
        if (find_frames(code, part, target, true, &frames) > 0 && *frames->name)
            text_put_escaped(out, frames->name, strlen(frames->name));
        else
            buffer_printf(out, "%s+0x%" PRIx64, locations_text(locations, module), function->start);
        if (target != function->start)
            buffer_printf(out, "+0x%" PRIx64, target - function->start);
    }
}

/* Returns whether it names its target. */
static bool spell(const struct code *code, const struct listing_part *part,
                  const struct disassembly *disassembly, const struct instruction *instruction,
                  struct listing_row *row)
{
    CLEANUP(buffer_deinit) struct buffer name = {0};
    CLEANUP(buffer_deinit) struct buffer text = {0};
    struct address_range range = range_of(code, part);
    if (instruction->target &&
        (instruction->target <= range.start || instruction->target >= range.end))
        put_target(code, part, instruction->target,
                   disassembly_text(disassembly, instruction->symbol), &name);
    buffer_put_text(&text, disassembly_text(disassembly, instruction->text));
    if (name.size)
        buffer_printf(&text, " <%s>", buffer_text(&name));
    row->text = locations_intern(code->locations, buffer_text(&text));
    return name.size;
}

static int add_instructions(const struct code *code, struct listing_part *part, struct error *error)
{
    CLEANUP(disassembly_deinit) struct disassembly disassembly = {0};
    int status =
        disassembly_init(&disassembly, code->options, &code->file, range_of(code, part), error);
    if (status)
        return status;
    struct identity identity = identity_of(code, part);
    const struct annotation_spot *spot = part->spots;
    for (size_t i = 0; i < disassembly.instructions.count; i++) {
        const struct instruction *instruction = &disassembly.instructions.items[i];
        uint64_t end = i + 1 < disassembly.instructions.count ? instruction[1].start : UINT64_MAX;
        struct listing_row row = {.start = instruction->start};
        for (; spot < part->spots + part->spot_count && spot->address < end; spot++) {
            annotation_add_weight(&row.weight, &spot->weight);
            row.callee = spot->callee ?: row.callee;
        }
        if (!find_line(code, part, identity, &row) && !row.weight.total)
            continue;
        if (spell(code, part, &disassembly, instruction, &row))
            row.callee = 0;
        if (array_push(&part->rows, row))
            return -ENOMEM;
    }
    return 0;
}

static int add_addresses(const struct locations *locations, struct listing_part *part)
{
    part->is_partial = true;
    for (size_t i = 0; i < part->spot_count; i++) {
        const struct annotation_spot *spot = &part->spots[i];
        const struct location *location = &locations->all.items[spot->location];
        const struct location_frame *frames = &locations->frames.items[location->first];
        const struct location_frame *innermost = &frames[location->count - 1];
        struct listing_row row = {.start = spot->address,
                                  .callee = spot->callee,
                                  .file = innermost->file,
                                  .line = innermost->line,
                                  .inlined =
                                      spot->depth + 1 < location->count ? innermost->name : 0,
                                  .own_line = frames[spot->depth].line,
                                  .weight = spot->weight};
        if (array_push(&part->rows, row))
            return -ENOMEM;
    }
    return 0;
}

static int compare_parts(const void *left, const void *right)
{
    const struct listing_part *a = left;
    const struct listing_part *b = right;
    return COMPARE(b->weight.total, a->weight.total) ?: COMPARE(a->spots, b->spots);
}

static int find_parts(struct listing *listing, const struct annotated *function,
                      const struct locations *locations)
{
    struct listing_part *part = NULL;
    array_for_each(spot, &function->spots) {
        size_t name = locations->frames.items[locations->all.items[spot->location].first].name;
        if (!part || part->spots->function != spot->function || part->name != name) {
            struct listing_part fresh = {
                .name = name, .is_host = true, .location = spot->location, .spots = spot};
            if (array_push(&listing->parts, fresh))
                return -ENOMEM;
            part = &listing->parts.items[listing->parts.count - 1];
        }
        part->spot_count++;
        part->is_host &= spot->depth > 0;
        annotation_add_weight(&part->weight, &spot->weight);
    }
    array_sort(&listing->parts, compare_parts);
    return 0;
}

int listing_init(struct listing *listing, const struct annotated *function,
                 struct locations *locations, const struct disassembly_options *options,
                 size_t limit)
{
    if (find_parts(listing, function, locations))
        return -ENOMEM;
    if (listing->parts.count == 0)
        return 0;
    CLEANUP(code_deinit) struct code code = {.locations = locations, .options = options, .fd = -1};
    int status = open_code(&code, function, &listing->missing);
    for (size_t i = 0; i < MIN(limit, listing->parts.count); i++) {
        if (status == 0)
            status = add_instructions(&code, &listing->parts.items[i], &listing->missing);
        if (status == -ENOMEM || (status && add_addresses(locations, &listing->parts.items[i])))
            return -ENOMEM;
    }
    return locations->failed ? -ENOMEM : 0;
}
