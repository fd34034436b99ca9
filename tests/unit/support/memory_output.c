#include "support/memory_output.h"

#include <stdio.h>

#include "os/file.h"
#include "trace/reader.h"

static int begin(struct storage *storage, const char **file_name)
{
    (void)file_name;
    return array_push(&((struct memory_output *)storage)->traces, (struct buffer){0});
}

static int append(struct storage *storage, const void *data, size_t size)
{
    struct memory_output *output = (struct memory_output *)storage;
    buffer_put(&output->traces.items[output->traces.count - 1], data, size);
    return 0;
}

void memory_output_init(struct memory_output *output, struct budget *budget, size_t queue_limit)
{
    *output = (struct memory_output){.storage = {.begin = begin, .write = append}};
    struct queue_options options = {.storage = &output->storage,
                                    .cpu_count = MEMORY_OUTPUT_CPUS,
                                    .budget = budget,
                                    .queue_limit = queue_limit,
                                    .intern_limit = 4 * MIB,
                                    .wakeup = -1};
    require(queue_create(&options, &output->queue) == 0);
}

static void put_stack(const struct trace_definitions *definitions, uint64_t stack,
                      struct buffer *out)
{
    uint32_t frames[TRACE_MAX_DEPTH];
    size_t count = trace_stack_frames(definitions, stack, frames);
    for (size_t i = 0; i < count; i++) {
        buffer_put_text(out, i ? ";" : "");
        trace_frame_label(definitions, frames[i], out);
    }
}

static void put_text(const struct trace_definitions *definitions, const struct trace_record *record,
                     struct buffer *out)
{
    const uint64_t *stack = trace_references_of(record).stack;
    if (stack)
        put_stack(definitions, *stack, out);
    else if (record->type == TRACE_MAPPING)
        buffer_put_text(
            out, trace_definitions_text(definitions,
                                        definitions->modules.items[record->mapping.module].path));
    else if (record->type == TRACE_EXEC)
        buffer_put(out, record->exec.name.data, record->exec.name.size);
    else if (record->type == TRACE_LOST_EVENTS)
        buffer_put(out, record->lost_events.what.data, record->lost_events.what.size);
}

static void read_trace(struct memory_output *output, size_t index)
{
    const struct buffer *bytes = &output->traces.items[index];
    struct trace_reader *reader;
    struct error error;
    int fd = file_from_memory(bytes->data, bytes->size);
    require(fd >= 0 && trace_reader_adopt(fd, "the trace", &reader, &error) == 0);
    CLEANUP(buffer_deinit) struct buffer text = {0};
    for (struct seen seen = {.trace = index};
         trace_reader_next(reader, &seen.record, &error) == 1;) {
        if (!seen.record.time)
            continue;
        if (output->seen.count)
            assert_true(seen.record.time >= output->seen.items[output->seen.count - 1].record.time);
        text.size = 0;
        put_text(trace_reader_definitions(reader), &seen.record, &text);
        snprintf(seen.text, sizeof(seen.text), "%s", buffer_text(&text));
        require(array_push(&output->seen, seen) == 0);
    }
    assert_int_equal(trace_reader_progress(reader)->ending, TRACE_CLOSED);
    trace_reader_close(reader);
}

void memory_output_finish(struct memory_output *output)
{
    output->progress = queue_progress(output->queue);
    for (int tries = 0; !output->progress.done; tries++) {
        require(tries < 300000);
        usleep(200);
        output->progress = queue_progress(output->queue);
    }
    queue_destroy(TAKE(output->queue));
    assert_int_equal(output->progress.status, 0);
    for (size_t i = 0; i < output->traces.count; i++)
        read_trace(output, i);
}

void memory_output_deinit(struct memory_output *output)
{
    array_for_each(trace, &output->traces)
        buffer_deinit(trace);
    array_free(&output->traces);
    array_free(&output->seen);
}

size_t memory_output_count(const struct memory_output *output, enum trace_type type)
{
    size_t count = 0;
    array_for_each(seen, &output->seen)
        count += seen->record.type == type;
    return count;
}

const struct seen *memory_output_get(const struct memory_output *output, enum trace_type type,
                                     size_t index)
{
    array_for_each(seen, &output->seen) {
        if (seen->record.type != type)
            continue;
        if (index == 0)
            return seen;
        index--;
    }
    test_stop("the output has such a record", __FILE__, __LINE__);
}

uint64_t memory_output_lost(const struct memory_output *output, const char *what)
{
    uint64_t count = 0;
    array_for_each(seen, &output->seen)
        if (seen->record.type == TRACE_LOST_EVENTS && strcmp(seen->text, what) == 0)
            count += seen->record.lost_events.count;
    return count;
}
