#include "async/decode.h"

#include <unistd.h>

#include "abi/async.h"
#include "base/numbers.h"

void async_names_deinit(struct async_names *names)
{
    map_deinit(&names->sites);
    task_frames_deinit(&names->frames);
}

void async_names_sweep(struct async_names *names)
{
    map_deinit(&names->sites);
    task_frames_sweep(&names->frames);
}

static struct task_frame *read_site(struct async_names *names, uint64_t id)
{
    if (id == 0)
        return task_frames_get(&names->frames, NULL, "[unknown]", "", 0);
    if (id >= RS_ASYNC_NAMES_SIZE / RS_ASYNC_SITE_UNIT || names->reads_left == 0)
        return NULL;
    names->reads_left--;
    char bytes[sizeof(uint32_t) + 2 * (RS_ASYNC_MAX_NAME + 1)];
    ssize_t size = pread(names->fd, bytes, sizeof(bytes),
                         (off_t)(RS_ASYNC_NAMES_OFFSET + id * RS_ASYNC_SITE_UNIT));
    struct cursor in = cursor_over(bytes, size > 0 ? (size_t)size : 0);
    uint32_t line = (uint32_t)cursor_fixed(&in, sizeof(line));
    const char *function = cursor_string(&in);
    const char *file = cursor_string(&in);
    return in.failed ? NULL
                     : task_frames_get(&names->frames, NULL, *function ? function : "[unnamed]",
                                       file, line);
}

/* NULL after failing the cursor. */
static struct task_frame *get_site(struct async_names *names, struct cursor *in)
{
    uint64_t id = cursor_uleb(in);
    struct task_frame *site = map_get_pointer(&names->sites, id);
    if (site || in->failed)
        return site;
    site = map_bytes(&names->sites) < names->frames.limit ? read_site(names, id) : NULL;
    if (site && map_put_pointer(&names->sites, id, site) == 0)
        return site;
    cursor_fail(in);
    return NULL;
}

static struct task_frame *get_stack(struct async_decoder *decoder, struct async_names *names,
                                    struct cursor *in)
{
    uint64_t kept = cursor_uleb(in);
    uint64_t depth = cursor_uleb(in);
    uint64_t count = MIN(depth, RS_ASYNC_MAX_DEPTH);
    struct task_frame *top = decoder->stack;
    while (top && top->depth > kept)
        top = top->caller;
    if (kept > count || kept != (top ? top->depth : 0) || count - kept > names->frames_left)
        cursor_fail(in);
    else
        names->frames_left -= (unsigned)(count - kept);
    for (uint64_t level = kept; level < count && !in->failed; level++) {
        const struct task_frame *site = get_site(names, in);
        top = site ? task_frames_again(&names->frames, top, site) : NULL;
        if (!top)
            cursor_fail(in);
    }
    if (in->failed)
        return NULL;
    if (top != decoder->stack) {
        task_frame_release(decoder->stack);
        decoder->stack = task_frame_hold(top);
    }
    if (depth > count && !(top = task_frames_get(&names->frames, top, "[truncated]", "", 0)))
        cursor_fail(in);
    return top;
}

static uint64_t get_change(uint64_t *last, struct cursor *in)
{
    return *last += (uint64_t)cursor_sleb(in);
}

static void get_task(struct async_decoder *decoder, struct async_names *names, struct cursor *in,
                     struct task_event *event)
{
    event->task = get_change(&decoder->task, in);
    event->names.kind = get_site(names, in);
}

/* The frames that it leaves in the event are borrowed. Returns false for an unknown id. */
static bool get_fields(struct async_decoder *decoder, struct async_names *names, uint8_t id,
                       struct cursor *in, struct task_event *event)
{
    *event = (struct task_event){.task = decoder->running};
    switch (id) {
    case RS_ASYNC_CREATE:
        event->type = TASK_CREATED;
        get_task(decoder, names, in, event);
        break;
    case RS_ASYNC_RESUME:
        event->type = TASK_RESUMED;
        get_task(decoder, names, in, event);
        decoder->running = event->task;
        event->dispatch.root = get_change(&decoder->dispatch, in);
        event->dispatch.top = get_change(&decoder->dispatch, in);
        break;
    case RS_ASYNC_SUSPEND:
        event->type = TASK_SUSPENDED;
        decoder->running = 0;
        break;
    case RS_ASYNC_ENTER:
    case RS_ASYNC_CONTINUE:
    case RS_ASYNC_LEAVE:
    case RS_ASYNC_UNWIND:
        event->type = TASK_MOVED;
        event->dispatch.top = get_change(&decoder->dispatch, in);
        break;
    case RS_ASYNC_COMPLETE:
        event->type = TASK_COMPLETED;
        get_task(decoder, names, in, event);
        event->outcome = (uint8_t)cursor_uleb(in);
        return true;
    case RS_ASYNC_TASK_LABELS:
        event->type = TASK_LABELLED;
        get_task(decoder, names, in, event);
        return true;
    case RS_ASYNC_THREAD_LABELS:
        event->type = TASK_THREAD_LABELLED;
        return true;
    default:
        return false;
    }
    event->names.stack = get_stack(decoder, names, in);
    return true;
}

void async_decoder_clear(struct async_decoder *decoder)
{
    task_frame_release(decoder->stack);
    *decoder = (struct async_decoder){.cycles = decoder->cycles, .time = decoder->time};
}

enum async_decoded async_decode(struct async_decoder *decoder, struct async_names *names,
                                uint8_t id, struct cursor fields, struct task_event *event)
{
    if (id == RS_ASYNC_RESET) {
        async_decoder_clear(decoder);
        decoder->time = cursor_uleb(&fields);
        decoder->cycles = cursor_left(&fields) && cursor_uleb(&fields);
        decoder->in_step = !fields.failed;
        return fields.failed ? ASYNC_BAD : ASYNC_RESET;
    }
    if (!decoder->in_step)
        return ASYNC_PASSED;
    if (__builtin_add_overflow(decoder->time, cursor_uleb(&fields), &decoder->time))
        cursor_fail(&fields);
    bool known = get_fields(decoder, names, id, &fields, event);
    bool labelled =
        id == RS_ASYNC_RESUME || id == RS_ASYNC_TASK_LABELS || id == RS_ASYNC_THREAD_LABELS;
    if ((known && !event->task && id != RS_ASYNC_THREAD_LABELS) ||
        (labelled && cursor_left(&fields) > RS_ASYNC_MAX_LABELS))
        cursor_fail(&fields);
    if (fields.failed || id == RS_ASYNC_OVERFLOW) {
        async_decoder_clear(decoder);
        return fields.failed ? ASYNC_BAD : ASYNC_OVERFLOW;
    }
    if (!known)
        return ASYNC_UNKNOWN;
    event->names = task_names_hold(event->names);
    if (labelled)
        event->names.labels = task_labels_create(fields.at, cursor_left(&fields));
    return ASYNC_EVENT;
}
