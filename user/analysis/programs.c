#include "analysis/programs.h"

void programs_deinit(struct programs *programs)
{
    map_deinit(&programs->executed);
    map_deinit(&programs->titled);
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static bool was_executed(const struct programs *programs, const char *name, size_t length)
{
    return map_get(&programs->executed, names_hash(name, length));
}

/* The name itself if it is one plain word, or that of a program's file. */
static size_t first_word(const struct programs *programs, struct locations *locations, size_t name)
{
    const char *text = locations_text(locations, name);
    size_t indent = strspn(text, " ");
    size_t length = indent + strcspn(text + indent, " ");
    if (was_executed(programs, text, strlen(text)))
        return name;
    /* An option, a setting or a login is an argument, even where a title starts with it. */
    if (text[indent] == '-' || strcspn(text, "=@") < length)
        return locations_intern_raw(locations, trace_text("[title]"));
    if (!text[length])
        return name;
    return locations_intern_raw(locations, (struct trace_bytes){text, length});
}

/*
 * Other threads than the main one can inherit its title or set one. Their own names often have
 * spaces, as in "GC Thread#0", so those are cut only where they look like a title.
 */
static void cut_title(struct programs *programs, struct stream *stream,
                      struct stream_thread *thread)
{
    struct locations *locations = &stream->locations;
    size_t word = first_word(programs, locations, thread->name);
    if (word == thread->name)
        return;
    uint64_t key = names_pair((uint32_t)thread->pid, (uint32_t)word);
    if (thread->tid == thread->pid)
        locations->failed |= map_put(&programs->titled, key, 1) != 0;
    const char *name = locations_text(locations, thread->name);
    const char *command =
        locations_text(locations, stream->processes.items[thread->process].command);
    if (map_get(&programs->titled, key) || starts_with(command, name) || strstr(name, " --") ||
        strchr(name, '='))
        thread->name = word;
}

static void note_exec(struct programs *programs, struct locations *locations,
                      const struct trace_exec *exec)
{
    size_t name = locations_intern_raw(locations, exec->name);
    const char *text = locations_text(locations, name);
    locations->failed |= map_put(&programs->executed, names_hash(text, strlen(text)), 1) != 0;
    if (!programs->first_executed)
        programs->first_executed = name;
}

static void cut_process_name(const struct programs *programs, struct stream *stream,
                             uint32_t thread)
{
    struct locations *locations = &stream->locations;
    struct stream_process *process =
        &stream->processes.items[stream->threads.items[thread].process];
    process->name = first_word(programs, locations, process->name);
}

void programs_follow(struct programs *programs, struct stream *stream,
                     const struct stream_event *event)
{
    if (event && event->record.type == TRACE_EXEC)
        note_exec(programs, &stream->locations, &event->record.exec);
    while (programs->threads_seen < stream->threads.count && !stream->locations.failed) {
        cut_title(programs, stream, &stream->threads.items[programs->threads_seen]);
        cut_process_name(programs, stream, (uint32_t)programs->threads_seen++);
    }
    /* A record that repeats a name makes no new thread, but names the process again. */
    if (event && event->record.type == TRACE_THREAD && !stream->locations.failed)
        cut_process_name(programs, stream, event->thread);
}

/* Whether the end of a target is empty, or is what -u or -C adds, perhaps cut short. */
static bool is_narrowing(const char *end)
{
    end += *end == ' ';
    return starts_with(end, "of user ") || starts_with("of user ", end) ||
           starts_with(end, "on CPU") || starts_with("on CPU", end);
}

bool programs_is_command(const struct programs *programs, const char *target)
{
    size_t length = strcspn(target, " ");
    if (was_executed(programs, target, length))
        return true;
    if (starts_with(target, "process ") || starts_with(target, "thread "))
        return !is_narrowing(target + length + strspn(target + length, "0123456789, "));
    if (starts_with(target, "all processes"))
        return !is_narrowing(target + strlen("all processes"));
    return *target && !starts_with(target, "cgroup ");
}

/* Whether the kernel would give this name to a program whose file's name starts `text`. */
static bool is_named(const char *text, const char *name)
{
    size_t length = strlen(name);
    return length && starts_with(text, name) &&
           (length >= NAMES_THREAD_LENGTH || text[length] == ' ' || !text[length]);
}

static bool has_file_named(const char *command, const char *name)
{
    if (strlen(name) > 4 * NAMES_THREAD_LENGTH) /* even with every byte escaped */
        return false;
    for (const char *slash = command; (slash = strchr(slash, '/')); slash++)
        if (is_named(slash + 1, name))
            return true;
    return is_named(command, name);
}

/*
 * Spaces part a command's words, but a path can have some too, so only what comes before the first
 * is surely no argument. Where that is not the whole path, the kernel's name for the program does.
 */
static void put_program(const struct programs *programs, const struct stream *stream,
                        const char *command, struct buffer *out)
{
    const struct locations *locations = &stream->locations;
    size_t length = strcspn(command, " ");
    const char *slash = memrchr(command, '/', length);
    const char *file = slash ? slash + 1 : command;
    /* A daemon's later traces begin after the command's exec. */
    const char *names[] = {
        locations_text(locations, programs->first_executed),
        locations_text(locations, stream->processes.count ? stream->processes.items[0].name : 0)};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (is_named(file, names[i]) && !strchr(names[i], ' '))
            break;
        if (has_file_named(command, names[i])) {
            buffer_put_text(out, names[i]);
            return;
        }
    }
    buffer_put(out, command, length);
}

void programs_put_target(const struct programs *programs, const struct stream *stream,
                         const char *target, struct buffer *out)
{
    if (programs_is_command(programs, target))
        put_program(programs, stream, target, out);
    else
        buffer_put_text(out, target);
}
