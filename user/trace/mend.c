#include "trace/mend.h"

#include <errno.h>

#include "base/cursor.h"

void mend_deinit(struct mend *mend)
{
    for (enum trace_type table = TRACE_STRING; table < MEND_TABLES; table++)
        array_free(&mend->runs[table]);
    buffer_deinit(&mend->frames);
    *mend = (struct mend){0};
}

/* The id that the file's next definition would have had with no gap. */
static uint64_t next_in_file(const struct mend *mend, const struct trace_definitions *definitions,
                             enum trace_type table)
{
    size_t count = mend->runs[table].count;
    struct mend_run last = count ? mend->runs[table].items[count - 1] : (struct mend_run){1, 1};
    return last.start + trace_definitions_count(definitions, table) - last.ours;
}

/* Moves `next` past them. */
static int make_stand_ins(struct mend *mend, uint64_t *next, struct trace_record *out)
{
    uint64_t name = mend->stand_in[TRACE_STRING] = next[TRACE_STRING]++;
    uint64_t reason = next[TRACE_STRING]++;
    mend->stand_in[TRACE_FRAME] = next[TRACE_FRAME]++;
    mend->stand_in[TRACE_STACK] = next[TRACE_STACK]++;
    mend->frames.size = 0;
    buffer_put_uleb(&mend->frames, next[TRACE_FRAME]++);
    const struct trace_record all[MEND_STAND_INS] = {
        {.type = TRACE_STRING, .string = {trace_text("[damaged]")}},
        {.type = TRACE_STRING, .string = {trace_text("damaged trace")}},
        {.type = TRACE_FRAME, .frame.name = name},
        {.type = TRACE_FRAME, .frame = {.kind = TRACE_FRAME_INCOMPLETE, .name = reason}},
        {.type = TRACE_STACK, .stack.frames = {mend->frames.data, mend->frames.size}},
    };
    memcpy(out, all, sizeof(all));
    return mend->frames.failed ? -ENOMEM : MEND_STAND_INS;
}

int mend_gap(struct mend *mend, struct trace_definitions *definitions, uint64_t reset,
             const struct trace_recap *recap, struct trace_record *stand_ins)
{
    const uint64_t resumed[MEND_TABLES] = {0, recap->strings + 1, recap->modules + 1,
                                           recap->frames + 1, recap->stacks + 1};
    bool goes_on = recap->reset == reset;
    bool lost_any = false;
    for (enum trace_type table = TRACE_STRING; table < MEND_TABLES; table++) {
        goes_on &= resumed[table] >= next_in_file(mend, definitions, table);
        lost_any |= resumed[table] > next_in_file(mend, definitions, table);
    }
    if (goes_on && !lost_any)
        return 0;
    /* A reset may have been lost, after which the ids that we know mean something else. */
    if (!goes_on) {
        mend_deinit(mend);
        if (trace_definitions_reset(definitions))
            return -ENOMEM;
    }
    mend->active = true;
    uint64_t next[MEND_TABLES] = {0};
    for (enum trace_type table = TRACE_STRING; table < MEND_TABLES; table++)
        next[table] = trace_definitions_count(definitions, table);
    int count = make_stand_ins(mend, next, stand_ins);
    for (enum trace_type table = TRACE_STRING; table < MEND_TABLES; table++) {
        struct mend_run lost = {next_in_file(mend, definitions, table), 0};
        if (array_push(&mend->runs[table], lost) ||
            array_push(&mend->runs[table], (struct mend_run){resumed[table], next[table]}))
            return -ENOMEM;
    }
    return count;
}

/* Returns false if its definition was lost. */
static bool replace(const struct mend *mend, enum trace_type table, uint64_t *id)
{
    size_t rank = array_rank(&mend->runs[table], *id);
    if (rank == 0)
        return true;
    const struct mend_run *run = &mend->runs[table].items[rank - 1];
    *id = run->ours ? run->ours + (*id - run->start) : mend->stand_in[table];
    return run->ours != 0;
}

static void mend_frame(const struct mend *mend, struct trace_frame *frame)
{
    bool has_module = replace(mend, TRACE_MODULE, &frame->module);
    replace(mend, TRACE_STRING, &frame->name);
    if (!has_module && !frame->name)
        frame->name = mend->stand_in[TRACE_STRING];
    if (!replace(mend, TRACE_STRING, &frame->file))
        frame->file = frame->line = 0;
    if (!replace(mend, TRACE_STRING, &frame->language))
        frame->language = 0;
}

static int mend_stack(struct mend *mend, struct trace_stack *stack)
{
    replace(mend, TRACE_STACK, &stack->parent);
    mend->frames.size = 0;
    for (struct cursor in = cursor_over(stack->frames.data, stack->frames.size);
         cursor_left(&in);) {
        uint64_t frame = cursor_uleb(&in);
        replace(mend, TRACE_FRAME, &frame);
        buffer_put_uleb(&mend->frames, frame);
    }
    stack->frames = (struct trace_bytes){mend->frames.data, mend->frames.size};
    return mend->frames.failed ? -ENOMEM : 0;
}

int mend_record(struct mend *mend, struct trace_record *record)
{
    if (record->type == TRACE_STACK)
        return mend_stack(mend, &record->stack);
    if (record->type == TRACE_FRAME)
        mend_frame(mend, &record->frame);
    if (record->type == TRACE_MAPPING && !replace(mend, TRACE_MODULE, &record->mapping.module))
        record->mapping.program = false;
    struct trace_references uses = trace_references_of(record);
    if (uses.kind)
        replace(mend, TRACE_STRING, uses.kind);
    if (uses.stack)
        replace(mend, TRACE_STACK, uses.stack);
    return 0;
}
