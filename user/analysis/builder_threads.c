/* A profile's processes and threads, and the programs that they ran. */
#include "analysis/builder_state.h"

#include <errno.h>
#include <inttypes.h>

#include "analysis/stream_processes.h"
#include "base/cleanup.h"

/* Appends the word of a command that a name was cut from, such as a compiler's long one. */
static bool put_uncut(const char *name, const char *command, struct buffer *out)
{
    for (const char *word = command; (word = strstr(word, name)); word++) {
        size_t length = strcspn(word, " /");
        if ((word == command || word[-1] == '/') && word[length] != '/' &&
            length >= NAMES_THREAD_LENGTH) {
            buffer_put(out, word, length);
            return true;
        }
    }
    return false;
}

/* The kernel's name for a process, unless that is cut short or the process has made it up. */
static size_t name_program(struct profile_builder *builder, size_t name,
                           struct stream_program program)
{
    const struct locations *locations = &builder->stream->locations;
    const char *text = locations_text(locations, name);
    const char *command = locations_text(locations, program.command);
    CLEANUP(buffer_deinit) struct buffer uncut = {0};
    /* A title, such as `gunicorn: worker`, starts with the program. */
    if (strchr(text, ' ') && strncmp(command, text, strlen(text)) == 0 && strcspn(text, ": ")) {
        buffer_put(&uncut, text, strcspn(text, ": "));
        return builder_intern_text(builder, buffer_text(&uncut));
    }
    if (program.file && *command && !strstr(command, text))
        return builder_copy_text(builder, program.file);
    if (strlen(text) == NAMES_THREAD_LENGTH && put_uncut(text, command, &uncut))
        return builder_intern_text(builder, buffer_text(&uncut));
    return builder_copy_text(builder, name);
}

static size_t program_of_thread(struct profile_builder *builder, const struct stream_thread *thread)
{
    const struct stream *stream = builder->stream;
    struct stream_program program = stream_program_of(stream, thread);
    if (thread->pid == thread->tid)
        return name_program(builder, thread->name, program);
    if (stream->processes.items[thread->process].has_own_name)
        return name_program(builder, program.name, program);
    if (program.file)
        return builder_copy_text(builder, program.file);
    char label[40];
    snprintf(label, sizeof(label), "[process %" PRIu64 "]", thread->pid);
    return builder_intern_text(builder, label);
}

static struct stream_process copy_process(struct profile_builder *builder,
                                          const struct stream_process *process)
{
    const struct stream_process *first = &builder->stream->processes.items[process->first];
    struct stream_process copy = {.pid = process->pid,
                                  .boot = process->boot,
                                  .first = process->first,
                                  .life = first->life,
                                  .selected =
                                      process->selected &&
                                      filter_keeps_process(&builder->stream->filter, process->pid)};
    copy.life.known_until = first->watched_until;
    copy.name = builder_copy_text(builder, first->name);
    copy.command = builder_copy_text(builder, first->command);
    copy.arguments = builder_copy_text(builder, first->arguments ?: first->command);
    copy.program = name_program(
        builder, first->name, (struct stream_program){first->name, first->command, first->program});
    copy.cgroup = builder_copy_text(builder, process->cgroup);
    copy.hierarchy = builder_copy_text(builder, process->hierarchy);
    for (size_t i = 0; i < HOME_COUNT; i++)
        copy.home[i] = builder_copy_text(builder, process->home[i]);
    return copy;
}

int profile_builder_name_threads(struct profile_builder *builder)
{
    struct profile *profile = builder->profile;
    if (builder->stream->locations.failed)
        return -ENOMEM;
    const struct stream *stream = builder->stream;
    for (size_t i = profile->processes.count; i < stream->processes.count; i++) {
        struct stream_process copy = copy_process(builder, &stream->processes.items[i]);
        builder->failed |= array_push(&profile->processes, copy) != 0;
    }
    for (size_t i = profile->threads.count; i < stream->threads.count; i++) {
        const struct stream_thread *thread = &stream->threads.items[i];
        struct profile_thread copy = {.pid = thread->pid,
                                      .tid = thread->tid,
                                      .name = builder_copy_text(builder, thread->name),
                                      .program = program_of_thread(builder, thread),
                                      .process = thread->stay,
                                      .labels = thread->labels,
                                      .outside = thread->outside};
        builder->failed |= array_push(&profile->threads, copy) != 0;
    }
    for (size_t i = profile->labels.count; i < stream->labels.count; i++) {
        const struct stream_label *label = &stream->labels.items[i];
        struct stream_label copy = {builder_copy_text(builder, label->key),
                                    builder_copy_text(builder, label->value)};
        builder->failed |= array_push(&profile->labels, copy) != 0;
    }
    return builder->failed ? -ENOMEM : 0;
}
