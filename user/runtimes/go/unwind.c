#include "runtimes/go/unwind.h"

#include <errno.h>

#include "base/cleanup.h"
#include "base/trim.h"

#define MAX_SECTION_SIZE (1u << 29)
/* Functions may share depths, so a forged table could have each of them go through all of it. */
#define MAX_GROWTH 4
/* How many functions before a range are tried, to find one that has unwind data. */
#define MAX_LOOK_BACK 1024
#define USUAL_DEPTHS_SIZE 256

bool go_is_named(const struct go_function *function, const char *name)
{
    return strncmp(function->name, "runtime.", 8) == 0 && strcmp(function->name + 8, name) == 0;
}

static struct go_frame measure_frame(const struct go_function *function, struct cursor depths)
{
    struct go_frame frame = {.depths = depths};
    struct go_depth run = go_depth_over(frame.depths);
    while (frame.size < function->size && go_depth_next(&run)) {
        if (!frame.frame_from && run.depth)
            frame.frame_from = frame.size;
        frame.has_frame |= run.depth > 0;
        frame.size += run.size;
    }
    frame.depths_size = (size_t)(run.in.at - frame.depths.at);
    return frame;
}

int go_list_function(struct go_builder *builder, const struct go_function *function,
                     const struct go_frame *frame, const uint8_t *head, size_t head_size)
{
    struct buffer *section = &builder->section;
    if (frame->size == 0 || section->size > MAX_SECTION_SIZE)
        return 0;
    struct cfi_function entry = {function->start, (uint32_t)MIN(frame->size, function->size),
                                 CFI_EXTRA, (uint32_t)section->size};
    buffer_put(section, head, head_size);
    buffer_put(section, frame->depths.at, frame->depths_size);
    return section->failed ? -ENOMEM : array_push(&builder->cfi->functions, entry);
}

/* Nothing says how long a function's depths are, so this reads more until they end. */
static struct go_frame read_frame(struct go_reader *reader, const struct go_function *function)
{
    for (size_t wanted = USUAL_DEPTHS_SIZE;;) {
        struct cursor depths = elf_reader_at(&reader->depths, function->depths, wanted);
        struct go_frame frame = measure_frame(function, depths);
        if (frame.depths_size < cursor_left(&depths) || cursor_left(&depths) < wanted)
            return frame;
        wanted = 2 * cursor_left(&depths);
    }
}

static int add_by_index(struct go_builder *builder, struct go_reader *reader, uint64_t index)
{
    const struct go_table *table = reader->table;
    struct go_function function;
    if (builder->scanned >= MAX_GROWTH * (table->depths_span.size + table->functions_span.size) ||
        !go_reader_function(reader, index, &function) || !function.depths)
        return 0;
    struct go_frame frame = read_frame(reader, &function);
    builder->scanned += frame.depths_size;
    return go_add_function(builder, &function, &frame);
}

int go_add_rows(struct cfi *cfi, const struct elf_file *file, const struct go_table *table)
{
    CLEANUP(go_reader_deinit) struct go_reader reader;
    go_reader_init(&reader, table, file->fd);
    struct go_builder builder = {.cfi = cfi, .file = file};
    uint64_t first = go_reader_rank(&reader, cfi->range.start);
    uint64_t end = go_reader_rank(&reader, cfi->range.end);
    size_t listed = cfi->functions.count;
    int status = 0;
    for (uint64_t back = 1;
         status == 0 && back <= MIN(first, MAX_LOOK_BACK) && cfi->functions.count == listed; back++)
        status = add_by_index(&builder, &reader, first - back);
    for (uint64_t i = first; status == 0 && i < end; i++)
        status = add_by_index(&builder, &reader, i);
    buffer_trim(&builder.section);
    cfi->sections[CFI_EXTRA] =
        (struct elf_data){.bytes = builder.section.data, .size = builder.section.size};
    return status;
}
