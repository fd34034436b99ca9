#include "runtimes/go/labels.h"

#include "abi/runtimes/go/walk.h"
#include "async/event.h"
#include "base/cleanup.h"
#include "runtimes/notes.h"

/* Appends a key or a value, with no byte that would end it early in `key=value` lines. */
static bool put_text(struct runtime_instance *instance, struct cursor *note, bool is_key,
                     struct buffer *out)
{
    CLEANUP(buffer_deinit) struct buffer storage = {0};
    struct cursor in = note_take_part(instance, note, &storage);
    size_t size = MIN(cursor_left(&in), GO_MAX_TEXT);
    bool is_cut = size < cursor_left(&in);
    /* Not in the middle of a character of UTF-8. */
    while (is_cut && size > GO_MAX_TEXT - 3 && (in.at[size] & 0xc0) == 0x80)
        size--;
    for (size_t i = 0; i < size; i++) {
        uint8_t byte = in.at[i];
        buffer_put_fixed(out, !byte || byte == '\n' || (is_key && byte == '=') ? '_' : byte, 1);
    }
    buffer_put_text(out, is_cut ? "..." : "");
    buffer_put_text(out, is_key ? "=" : "");
    return !in.failed;
}

static int compare_lines(const void *left, const void *right, void *lines)
{
    return strcmp((char *)lines + *(const size_t *)left, (char *)lines + *(const size_t *)right);
}

void go_labels_take_note(struct runtime_instance *instance, struct cursor in, uint64_t time)
{
    uint64_t id = note_take_word(&in);
    if (described_find(&instance->described, id, time) ||
        !described_has_room(&instance->described, id))
        return;
    CLEANUP(buffer_deinit) struct buffer lines = {0};
    size_t starts[GO_MAX_LABELS];
    size_t count = 0;
    for (; cursor_left(&in) && count < GO_MAX_LABELS; count++) {
        starts[count] = lines.size;
        if (!put_text(instance, &in, true, &lines) || !put_text(instance, &in, false, &lines))
            return;
        buffer_put_fixed(&lines, 0, 1);
    }
    if (lines.failed)
        return;
    qsort_r(starts, count, sizeof(*starts), compare_lines, lines.data);
    CLEANUP(buffer_deinit) struct buffer text = {0};
    for (size_t i = 0; i < count; i++)
        buffer_printf(&text, "%s\n", (const char *)lines.data + starts[i]);
    if (!text.failed)
        described_add(&instance->described, id, (struct source_function){0}, text.data, text.size,
                      time);
}

struct task_labels *go_labels_find(struct runtime_instance *instance, uint64_t id, uint64_t time)
{
    struct go_labels *labels = instance->state;
    const struct description *set = described_find(&instance->described, id, time);
    if (labels->last && labels->id == id)
        return labels->last;
    task_labels_release(labels->last);
    *labels = (struct go_labels){id, set ? task_labels_create(set->bytes, set->size) : NULL};
    return labels->last;
}

void go_labels_detach(struct runtime_instance *instance)
{
    task_labels_release(((struct go_labels *)instance->state)->last);
}
