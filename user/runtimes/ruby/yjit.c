#include "runtimes/ruby/yjit.h"

#define MAX_FETCHES 4

struct reader {
    struct code_pages *pages;
    struct code_request request;
    struct address_range range;
};

/* YJIT changes the protection of single pages, which splits its mapping. */
static struct address_range adjoining_code(struct generated_frame frame)
{
    const struct mapping *first = frame.mapping;
    const struct mapping *last = frame.mapping;
    const struct mapping *all = frame.process->mappings.items;
    while (first > all && first[-1].end == first->start &&
           first[-1].module->kind == MODULE_GENERATED)
        first--;
    while (last + 1 < all + frame.process->mappings.count && last[1].start == last->end &&
           last[1].module->kind == MODULE_GENERATED)
        last++;
    return (struct address_range){first->start, last->end};
}

static bool read_code(void *context, uint64_t address, void *bytes, size_t size)
{
    struct reader *reader = context;
    return address >= reader->range.start && address < reader->range.end &&
           size <= reader->range.end - address &&
           code_pages_read(reader->pages, &reader->request, address, bytes, size);
}

bool yjit_step(struct yjit *yjit, struct runtime_instance *instance, struct generated_frame frame,
               bool interrupted, struct cfi_row *row)
{
    uint32_t effort = MAX_FETCHES * CODE_FETCH_EFFORT;
    uint64_t time = frame.process->table.time; /* of the stack in hand */
    struct reader reader = {&yjit->pages,
                            {instance->shared->workers, instance->target, time, &effort, 0},
                            adjoining_code(frame)};
    uint8_t first[YJIT_PAGE];
    if (yjit->start != reader.range.start &&
        !(read_code(&reader, reader.range.start, first, sizeof(first)) &&
          yjit_starts_with(cursor_over(first, sizeof(first)))))
        return false;
    yjit->start = reader.range.start;
    struct flow_code code = {.context = &reader, .read = read_code};
    return yjit_find_row(&code, frame.address, interrupted, row);
}
