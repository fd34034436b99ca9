#include "runtimes/notes.h"

#include "abi/runtimes/walker.h"
#include "base/cleanup.h"
#include "runtimes/job.h"

struct question {
    struct runtime_job job;
    struct runtime_target *target; /* a reference */
    void (*run)(const struct process_handle *process, void *data);
    bool is_answered;
    _Alignas(16) uint8_t data[];
};

static void answer(struct runtime_job *job)
{
    struct question *question = (struct question *)job;
    const struct process_handle *process = runtime_target_await(question->target);
    if (process)
        question->run(process, question->data);
    question->is_answered = process != NULL;
}

static void destroy_question(struct runtime_job *job)
{
    runtime_target_release(((struct question *)job)->target);
    free(job);
}

bool runtime_ask_worker(struct runtime_instance *instance,
                        void (*run)(const struct process_handle *process, void *data), void *data,
                        size_t size)
{
    if (!runtime_target_open(instance->target, instance->tid, instance->file.landmark))
        return false;
    struct question *question = malloc(sizeof(*question) + size);
    if (!question)
        return false;
    *question = (struct question){.target = runtime_target_hold(instance->target), .run = run};
    memcpy(question->data, data, size);
    runtime_job_init(&question->job, instance->shared->workers, answer, destroy_question);
    bool is_answered =
        runtime_job_start(&question->job, runtime_target_key(instance->target), NULL) &&
        runtime_job_await(&question->job) && question->is_answered;
    if (is_answered)
        memcpy(data, question->data, size);
    runtime_job_release(&question->job);
    return is_answered;
}

struct reading {
    uint64_t address;
    uint64_t size;
    uint64_t is_read;
    uint8_t bytes[];
};

static void read_bytes(const struct process_handle *process, void *data)
{
    struct reading *reading = data;
    reading->is_read =
        process_handle_read(process, reading->address, reading->bytes, reading->size);
}

bool runtime_read_memory(struct runtime_instance *instance, uint64_t address, size_t size,
                         struct buffer *out)
{
    AUTO_FREE struct reading *reading = calloc(1, sizeof(*reading) + size);
    out->size = 0;
    if (!reading)
        return false;
    *reading = (struct reading){address, size, false};
    if (!runtime_ask_worker(instance, read_bytes, reading, sizeof(*reading) + size) ||
        !reading->is_read)
        return false;
    buffer_put(out, reading->bytes, size);
    return !out->failed;
}

struct cursor note_take_part(struct runtime_instance *instance, struct cursor *in,
                             struct buffer *storage)
{
    uint64_t header = note_take_word(in);
    uint64_t size = header & ~WALKER_PART_UNREAD;
    if (size > WALKER_MAX_PART)
        cursor_fail(in);
    if (!(header & WALKER_PART_UNREAD)) {
        struct cursor part = cursor_split(in, size);
        cursor_take(in, -size % sizeof(uint64_t));
        return part;
    }
    uint64_t address = note_take_word(in);
    if (!in->failed && runtime_read_memory(instance, address, size, storage))
        return cursor_over(storage->data, storage->size);
    struct cursor nothing = cursor_over(NULL, 0);
    cursor_fail(&nothing);
    return nothing;
}

size_t runtime_unnamed_frame(struct runtime_instance *instance, const char *language,
                             const char *path, struct code_address *frame)
{
    struct source_function unnamed =
        source_files_add(instance->sources, (struct source_place){language, path, "", 0});
    *frame = source_frame(unnamed, 0, false);
    return unnamed.file != NULL;
}
