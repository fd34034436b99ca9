#include "trace/definitions.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "base/cursor.h"
#include "base/text.h"

int trace_definitions_reset(struct trace_definitions *definitions)
{
    definitions->generation++;
    definitions->text.size = 0;
    definitions->strings.count = 0;
    definitions->modules.count = 0;
    definitions->frames.count = 0;
    definitions->stacks.count = 0;
    buffer_put(&definitions->text, "", 1);
    bool failed = definitions->text.failed || array_push(&definitions->strings, 0) ||
                  array_push(&definitions->modules, (struct trace_module_entry){0}) ||
                  array_push(&definitions->frames, (struct trace_frame){0}) ||
                  array_push(&definitions->stacks, (struct trace_node){0});
    return failed ? -ENOMEM : 0;
}

void trace_definitions_deinit(struct trace_definitions *definitions)
{
    buffer_deinit(&definitions->text);
    array_free(&definitions->strings);
    array_free(&definitions->modules);
    array_free(&definitions->frames);
    array_free(&definitions->stacks);
}

static size_t keep(struct trace_definitions *definitions, struct trace_bytes bytes,
                   void (*put)(struct buffer *, const void *, size_t))
{
    size_t offset = definitions->text.size;
    put(&definitions->text, bytes.data, bytes.size);
    buffer_put(&definitions->text, "", 1);
    return offset;
}

static int add_string(struct trace_definitions *definitions, const struct trace_string *string)
{
    size_t offset = keep(definitions, string->text, text_put_escaped);
    return definitions->text.failed ? -ENOMEM : array_push(&definitions->strings, offset);
}

static int add_module(struct trace_definitions *definitions, const struct trace_module *module)
{
    struct trace_module_entry entry;
    entry.path = keep(definitions, module->path, text_put_escaped);
    entry.raw_path = keep(definitions, module->path, buffer_put);
    entry.build_id = keep(definitions, module->build_id, text_put_hex);
    entry.go_build_id = keep(definitions, module->go_build_id, text_put_escaped);
    if (definitions->text.failed)
        return -ENOMEM;
    const char *path = trace_definitions_text(definitions, entry.path);
    const char *slash = strrchr(path, '/');
    entry.name = entry.path + (slash ? (size_t)(slash + 1 - path) : 0);
    return array_push(&definitions->modules, entry);
}

static int add_stack(struct trace_definitions *definitions, const struct trace_stack *stack)
{
    if (stack->parent >= definitions->stacks.count)
        return -EBADMSG;
    uint32_t parent = (uint32_t)stack->parent;
    for (struct cursor in = cursor_over(stack->frames.data, stack->frames.size);
         cursor_left(&in);) {
        uint64_t frame = cursor_uleb(&in);
        uint32_t depth = definitions->stacks.items[parent].depth + 1;
        if (frame == 0 || frame >= definitions->frames.count || depth > TRACE_MAX_DEPTH)
            return -EBADMSG;
        struct trace_node node = {parent, (uint32_t)frame, depth,
                                  parent ? definitions->stacks.items[parent].root
                                         : (uint32_t)frame};
        if (array_push(&definitions->stacks, node))
            return -ENOMEM;
        parent = (uint32_t)definitions->stacks.count - 1;
    }
    return 0;
}

int trace_definitions_apply(struct trace_definitions *definitions,
                            const struct trace_record *record)
{
    struct trace_references uses = trace_references_of(record);
    if ((uses.kind && *uses.kind >= definitions->strings.count) ||
        (uses.stack && *uses.stack >= definitions->stacks.count))
        return -EBADMSG;
    switch (record->type) {
    case TRACE_MAPPING:
        return record->mapping.module < definitions->modules.count ? 0 : -EBADMSG;
    case TRACE_STRING:
        return add_string(definitions, &record->string);
    case TRACE_MODULE:
        return add_module(definitions, &record->module);
    case TRACE_FRAME:
        if (record->frame.module >= definitions->modules.count ||
            record->frame.name >= definitions->strings.count ||
            record->frame.file >= definitions->strings.count ||
            record->frame.language >= definitions->strings.count)
            return -EBADMSG;
        return array_push(&definitions->frames, record->frame);
    case TRACE_STACK:
        return add_stack(definitions, &record->stack);
    default:
        return 0;
    }
}

uint64_t trace_definitions_count(const struct trace_definitions *definitions, enum trace_type type)
{
    return type == TRACE_STRING   ? definitions->strings.count
           : type == TRACE_MODULE ? definitions->modules.count
           : type == TRACE_FRAME  ? definitions->frames.count
                                  : definitions->stacks.count;
}

const struct trace_frame *trace_stack_root(const struct trace_definitions *definitions,
                                           uint64_t stack)
{
    return &definitions->frames.items[definitions->stacks.items[stack].root];
}

void trace_brace_name(struct buffer *text, size_t start)
{
    if (start >= text->size || text->data[start] != '(')
        return;
    text->data[start] = '{';
    uint8_t *end = memchr(text->data + start, ')', text->size - start);
    if (end)
        *end = '}';
}

void trace_frame_name(const struct trace_definitions *definitions, uint32_t frame,
                      struct buffer *out)
{
    const struct trace_frame *entry = &definitions->frames.items[frame];
    const char *name = trace_definitions_text(definitions, definitions->strings.items[entry->name]);
    const char *module =
        trace_definitions_text(definitions, definitions->modules.items[entry->module].name);
    size_t start = out->size;
    if (entry->kind == TRACE_FRAME_INCOMPLETE)
        buffer_printf(out, "[incomplete: %s]", name);
    else if (*name)
        buffer_put_text(out, name);
    else
        buffer_printf(out, "%s+0x%" PRIx64, *module ? module : "[unknown]", entry->function);
    trace_brace_name(out, start);
}

const char *trace_kind_suffix(uint64_t kind)
{
    if (kind == TRACE_FRAME_KERNEL)
        return "_[k]";
    if (kind == TRACE_FRAME_ASYNC)
        return "_[a]";
    return kind == TRACE_FRAME_JIT || kind == TRACE_FRAME_INTERPRETED ? "_[j]" : "";
}

void trace_frame_label(const struct trace_definitions *definitions, uint32_t frame,
                       struct buffer *out)
{
    const struct trace_frame *entry = &definitions->frames.items[frame];
    trace_frame_name(definitions, frame, out);
    buffer_put_text(out, entry->inlined ? "_[i]" : trace_kind_suffix(entry->kind));
}

size_t trace_stack_frames(const struct trace_definitions *definitions, uint64_t stack,
                          uint32_t *frames)
{
    const struct trace_node *nodes = definitions->stacks.items;
    for (const struct trace_node *node = &nodes[stack]; node->depth; node = &nodes[node->parent])
        frames[node->depth - 1] = node->frame;
    return nodes[stack].depth;
}
