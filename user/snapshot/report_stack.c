#include "snapshot/report_stack.h"

json_t *report_stack_labels(const struct snapshot *snapshot, uint32_t stack)
{
    json_t *labels = json_array();
    array_for_each(frame, &snapshot->stacks.items[stack].frames)
        json_array_append_new(labels, json_string(snapshot_text(snapshot, frame->label)));
    return labels;
}

json_t *report_stack_frames(const struct snapshot *snapshot, uint32_t stack)
{
    json_t *frames = json_array();
    array_for_each(frame, &snapshot->stacks.items[stack].frames)
        json_array_append_new(frames,
                              json_pack("{s:s, s:s?, s:o?}", "function",
                                        snapshot_text(snapshot, frame->label), "file",
                                        frame->file ? snapshot_text(snapshot, frame->file) : NULL,
                                        "line", frame->line ? json_integer(frame->line) : NULL));
    return frames;
}

void report_stack_put_text(struct buffer *out, const struct snapshot *snapshot, uint32_t stack)
{
    const struct snapshot_stack *shown = &snapshot->stacks.items[stack];
    for (size_t i = shown->frames.count; i-- > 0;) {
        const struct snapshot_frame *frame = &shown->frames.items[i];
        buffer_printf(out, "    %s%s%s", snapshot_text(snapshot, frame->label),
                      frame->file ? " at " : "", snapshot_text(snapshot, frame->file));
        if (frame->file && frame->line)
            buffer_printf(out, ":%u", frame->line);
        buffer_put_text(out, "\n");
    }
}
