#include "analysis/stream_processes.h"

#include "analysis/homes.h"

/* A bound for what a hostile file could otherwise make slow. */
#define MAX_MOVES_IN_A_WAIT 64

struct stream_process *stream_process(struct stream *stream, uint64_t pid)
{
    uint32_t next = (uint32_t)stream->processes.count;
    struct stream_process unknown = {.pid = pid,
                                     .boot = stream->series.boot,
                                     .first = next,
                                     .life.start = stream->summary.file.start,
                                     .stay = next,
                                     .file = stream->summary.files,
                                     .selected = !filter_names_homes(&stream->filter)};
    uint32_t index = INTERN(stream->locations.failed, &stream->current_processes,
                            stream_key(stream, pid), &stream->processes, unknown);
    return stream->locations.failed ? NULL : &stream->processes.items[index];
}

bool stream_is_news(const struct stream *stream, struct stream_process *process)
{
    process->updated_at = MAX(process->updated_at, stream->summary.file.end);
    return process->updated_at == stream->summary.file.end;
}

static uint64_t key_of_stay(const struct stream_process *stay)
{
    uint64_t identity[] = {stay->first, stay->cgroup, stay->home[HOME_CONTAINER]};
    return names_hash(identity, sizeof(identity));
}

/* `wanted` is the present stay, with a record's changes. A process can come back to a stay. */
static void move_to(struct stream *stream, struct stream_process wanted)
{
    bool *failed = &stream->locations.failed;
    uint32_t from = stream->processes.items[wanted.first].stay;
    *failed |=
        map_put(&stream->stays, key_of_stay(&stream->processes.items[from]), from + 1ull) != 0;
    uint32_t to = INTERN(*failed, &stream->stays, key_of_stay(&wanted), &stream->processes, wanted);
    struct stream_process *process = &stream->processes.items[wanted.first];
    struct stream_move move = {stream->summary.file.end, from, process->last_move};
    *failed |= array_push(&stream->moves, move) != 0;
    if (*failed)
        return;
    process->last_move = (uint32_t)stream->moves.count;
    process->stay = to;
}

/* An overlapping file tells of the same moves again. */
static void undo_later_moves(struct stream *stream, struct stream_process *process)
{
    while (process->last_move) {
        const struct stream_move *move = &stream->moves.items[process->last_move - 1];
        if (move->time <= stream->summary.file.end)
            return;
        process->stay = move->from;
        process->last_move = move->earlier;
    }
}

static void describe_home(struct stream *stream, uint32_t index, const struct trace_process *record)
{
    struct locations *locations = &stream->locations;
    struct trace_bytes texts[HOME_COUNT];
    homes_of_record(record, texts);
    size_t cgroup = locations_intern_raw(locations, record->cgroup);
    size_t container = locations_intern_raw(locations, texts[HOME_CONTAINER]);

    const struct stream_process *old =
        &stream->processes.items[stream->processes.items[index].stay];
    bool other_container = (cgroup || container) && container != old->home[HOME_CONTAINER];
    struct stream_process wanted = *old;
    wanted.cgroup = cgroup ? cgroup : old->cgroup;
    if (other_container) {
        memset(wanted.home, 0, sizeof(wanted.home));
        wanted.home[HOME_CONTAINER] = container;
    }
    /* What was not known before holds for the earlier samples too. */
    if ((old->cgroup && old->cgroup != wanted.cgroup) ||
        (old->home[HOME_CONTAINER] && other_container))
        move_to(stream, wanted);

    struct stream_process *stay = &stream->processes.items[stream->processes.items[index].stay];
    stay->cgroup = wanted.cgroup;
    if (cgroup)
        stay->hierarchy = locations_intern_raw(locations, record->hierarchy);
    for (size_t i = 0; i < HOME_COUNT; i++)
        if (texts[i].size)
            stay->home[i] = locations_intern_raw(locations, texts[i]);
    if (locations->failed)
        return;
    const char *home[HOME_COUNT];
    for (size_t i = 0; i < HOME_COUNT; i++)
        home[i] = locations_text(locations, stay->home[i]);
    stay->selected = filter_keeps_home(&stream->filter, home) ||
                     homes_is_wanted(&stream->wanted_containers, home[HOME_CONTAINER]);
}

void stream_describe_process(struct stream *stream, const struct trace_process *record)
{
    size_t command = locations_intern_raw(&stream->locations, record->command);
    struct stream_process *process = stream_process(stream, record->pid);
    if (!process)
        return;
    bool is_news = stream_is_news(stream, process);
    /* Between two files, a PID can be used again with no fork to say so. */
    if (is_news && process->file != stream->summary.files && command && process->command &&
        command != process->command && stream->summary.file.end >= process->watched_until) {
        map_remove(&stream->current_processes, stream_key(stream, record->pid));
        process = stream_process(stream, record->pid);
    }
    if (!process)
        return;
    process->file = stream->summary.files;
    process->watched_until = MAX(process->watched_until, stream->series.file_end);
    process->life.is_target = true;
    process->life.parent_pid = process->life.parent_pid ?: record->parent;
    if (command && is_news)
        process->command = command;
    if (process->life.execs && !process->arguments && is_news)
        process->arguments = command;
    undo_later_moves(stream, process);
    describe_home(stream, process->first, record);
}

/* Whether an overlapping file has told of this fork, or of the process at a later time. */
static bool is_known_child(const struct stream *stream, const struct stream_process *known)
{
    uint64_t now = stream->summary.file.end;
    if (!stream->series.overlaps || known->file == stream->summary.files)
        return false;
    return known->life.was_forked ? catalog_is_same_moment(known->life.start, now)
                                  : known->updated_at > now;
}

void stream_fork_process(struct stream *stream, const struct trace_fork *record)
{
    uint64_t key = stream_key(stream, record->pid);
    uint64_t known = map_get(&stream->current_processes, key);
    if (known && is_known_child(stream, &stream->processes.items[known - 1])) {
        undo_later_moves(stream, &stream->processes.items[known - 1]);
        return;
    }
    uint64_t found = map_get(&stream->current_processes, stream_key(stream, record->parent));
    map_remove(&stream->current_processes, key);
    struct stream_process *child = stream_process(stream, record->pid);
    if (!child)
        return;
    child->life = (struct stream_life){.start = stream->summary.file.end,
                                       .parent_pid = record->parent,
                                       .parent = (uint32_t)found,
                                       .was_forked = true,
                                       .is_target = true};
    child->watched_until = stream->series.file_end;
    if (!found)
        return;
    const struct stream_process *parent = &stream->processes.items[found - 1];
    const struct stream_process *stay = &stream->processes.items[parent->stay];
    child->name = parent->name;
    child->has_own_name = parent->has_own_name;
    child->command = parent->command;
    child->program = parent->program;
    child->cgroup = stay->cgroup;
    child->hierarchy = stay->hierarchy;
    memcpy(child->home, stay->home, sizeof(child->home));
    child->selected = stay->selected;
}

static struct stream_process *find_process(struct stream *stream, uint64_t pid)
{
    uint64_t known = map_get(&stream->current_processes, stream_key(stream, pid));
    return known ? &stream->processes.items[known - 1] : NULL;
}

void stream_start_thread(struct stream *stream, const struct trace_fork *record)
{
    struct stream_process *process = find_process(stream, record->pid);
    if (process && stream_is_news(stream, process))
        process->new_threads++;
}

void stream_end_thread(struct stream *stream, const struct trace_exit *record)
{
    struct stream_process *process = find_process(stream, record->pid);
    if (!process || !stream_is_news(stream, process))
        return;
    process->is_ending |= record->pid == record->tid;
    process->new_threads -= record->pid != record->tid;
    if (process->is_ending && process->new_threads <= 0)
        process->life.end = stream->summary.file.end;
}

static struct stream_program program_now(const struct stream_process *process)
{
    return (struct stream_program){process->name, process->command, process->program};
}

struct stream_program stream_program_of(const struct stream *stream,
                                        const struct stream_thread *thread)
{
    uint64_t former = map_get(&stream->former_programs, names_pair(thread->process, thread->execs));
    return former ? stream->programs.items[former - 1]
                  : program_now(&stream->processes.items[thread->process]);
}

void stream_exec_process(struct stream *stream, const struct trace_exec *record)
{
    struct stream_process *process = stream_process(stream, record->pid);
    if (!process || !stream_is_news(stream, process))
        return;
    uint64_t key = names_pair(process->first, process->life.execs++);
    INTERN(stream->locations.failed, &stream->former_programs, key, &stream->programs,
           program_now(process));
    /* An exec by another thread ends the first, and all the rest. */
    process->life.end = 0;
    process->is_ending = false;
    process->new_threads = 0;
    process->life.is_target = process->has_own_name = true;
    process->name = locations_intern_raw(&stream->locations, record->name);
    process->command = process->arguments = 0;
    process->program = 0;
}

void stream_map_program(struct stream *stream, const struct trace_mapping *record)
{
    const struct trace_definitions *definitions = stream->locations.definitions;
    size_t name = definitions->modules.items[record->module].name;
    size_t program =
        locations_intern(&stream->locations, trace_definitions_text(definitions, name));
    struct stream_process *process = stream_process(stream, record->pid);
    if (process && stream_is_news(stream, process))
        process->program = program;
}

uint32_t stream_stay_during(const struct stream *stream, uint32_t process, struct stretch *time)
{
    uint32_t stay = stream->processes.items[process].stay;
    uint32_t number = stream->processes.items[process].last_move;
    for (int count = 0; number && count < MAX_MOVES_IN_A_WAIT; count++) {
        const struct stream_move *move = &stream->moves.items[number - 1];
        if (move->time <= time->start)
            break;
        time->end = MIN(time->end, move->time);
        stay = move->from;
        number = move->earlier;
    }
    return stay;
}
