#include "unwind/go.h"

#include <errno.h>

#include "base/cleanup.h"

#define MAX_SECTION_SIZE (1u << 29)
/* Functions may share depths, so a forged table could have each of them go through all of it. */
#define MAX_GROWTH 4

bool go_is_named(const struct go_function *function, const char *name)
{
    return strncmp(function->name, "runtime.", 8) == 0 && strcmp(function->name + 8, name) == 0;
}

static struct go_frame measure_frame(const struct go_function *function,
                                     const struct elf_data *depths)
{
    struct go_frame frame = {.depths = cursor_over(depths->bytes, depths->size)};
    cursor_take(&frame.depths, function->depths);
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
                                 CFI_GO, (uint32_t)section->size};
    buffer_put(section, head, head_size);
    buffer_put(section, frame->depths.at, frame->depths_size);
    return section->failed ? -ENOMEM : array_push(&builder->cfi->functions, entry);
}

int cfi_add_go(struct cfi *cfi, const struct elf_file *file)
{
    CLEANUP(go_table_deinit) struct go_table table = {0};
    CLEANUP(elf_data_deinit) struct elf_data depths = {0};
    int status = go_table_init(&table, file);
    if (status || elf_read_loaded(file, table.depths_address, table.depths_size, &depths))
        return 0;
    struct go_builder builder = {.cfi = cfi, .file = file};
    size_t scanned = 0;
    size_t most = MAX_GROWTH * (depths.size + table.functions.size);
    for (uint64_t i = 0; status == 0 && i < table.function_count && scanned < most; i++) {
        struct go_function function;
        if (!go_table_function(&table, i, &function) || !function.depths)
            continue;
        struct go_frame frame = measure_frame(&function, &depths);
        scanned += frame.depths_size;
        status = go_add_function(&builder, &function, &frame);
    }
    cfi->sections[CFI_GO] =
        (struct elf_data){.bytes = builder.section.data, .size = builder.section.size};
    return status;
}
