#include "elf/extra_lines.h"

void extra_lines_deinit(struct extra_lines *lines)
{
    array_free(&lines->runs);
    array_free(&lines->calls);
    buffer_deinit(&lines->texts);
}

size_t extra_lines_bytes(const struct extra_lines *lines)
{
    return array_bytes(&lines->runs) + array_bytes(&lines->calls) + lines->texts.capacity;
}

size_t extra_lines_find(const struct extra_lines *lines, uint64_t address,
                        struct extra_scope *scopes)
{
    const char *texts = (const char *)lines->texts.data;
    uint64_t offset = address - lines->start;
    size_t callee = lines->calls.count;
    for (size_t count = 0; count < EXTRA_MAX_SCOPES && offset < lines->size;) {
        size_t rank = array_rank(&lines->runs, offset);
        const struct extra_run *run = rank ? &lines->runs.items[rank - 1] : NULL;
        if (!run || run->call >= callee)
            return 0;
        const struct extra_call *call = &lines->calls.items[run->call];
        scopes[count++] = (struct extra_scope){texts + call->name, texts + run->file, run->line,
                                               call->start_line, call->is_wrapper};
        if (run->call == 0)
            return count;
        callee = run->call;
        offset = call->site;
    }
    return 0;
}
