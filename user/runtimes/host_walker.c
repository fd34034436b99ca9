#include "runtimes/host_walker.h"

#include <string.h>

#include "base/text.h"

#define DEFAULT_NOTE_LIMIT (2 * MIB)

static struct host_walker *host_of(struct walker *walker)
{
    return (void *)((char *)walker - offsetof(struct host_walker, walk));
}

void *host_walker_begin(void **state, size_t walk_size, enum rs_frame_kind kind,
                        struct thread_reading *reading)
{
    if (!*state)
        *state = calloc(1, sizeof(struct host_walker) + walk_size);
    struct host_walker *host = *state;
    if (!host)
        return NULL;
    host->reading = reading;
    host->words_start = reading->words.size;
    /* In BPF, a walk starts with whatever the last one left. */
    memset(host->walk, 0xa5, walk_size);
    struct walker *walker = (struct walker *)host->walk;
    memset(walker, 0, offsetof(struct walker, object));
    walker->image = reading->thread->image;
    walker->thread_pointer = reading->thread->thread_pointer;
    walker->tid = reading->thread->tid;
    walker->kind = kind;
    walker->stop = RS_STOP_WHOLE;
    walker->room = thread_reading_room(reading);
    return walker;
}

void host_walker_finish(struct walker *walker)
{
    struct host_walker *host = host_of(walker);
    /* A walk may have taken words back. */
    struct buffer *words = &host->reading->words;
    words->size = MIN(words->size, host->words_start + walker->count * sizeof(__u64));
    thread_reading_finish(host->reading, walker->is_over ? walker->stop : RS_STOP_TOO_DEEP);
    map_deinit(&host->noted);
}

void host_walker_close(void *state)
{
    struct host_walker *host = state;
    if (!host)
        return;
    map_deinit(&host->memos);
    map_deinit(&host->noted);
    free(host);
}

bool walker_read(struct walker *walker, void *out, __u64 size, __u64 address)
{
    pid_t tid = (pid_t)host_of(walker)->reading->thread->tid;
    if (process_read_thread_memory(tid, address, out, size) == size)
        return true;
    /* BPF's helper does the same. */
    memset(out, 0, size);
    return false;
}

__u64 walker_register(struct walker *walker, __u32 number)
{
    return host_of(walker)->reading->thread->registers.value[MIN(number, RS_REG_COUNT - 1)];
}

void walker_put(struct walker *walker, __u32 number, __u64 word)
{
    const struct host_walker *host = host_of(walker);
    struct buffer *words = &host->reading->words;
    size_t at = host->words_start + number * sizeof(word);
    if (at < words->size)
        memcpy(words->data + at, &word, sizeof(word));
    else
        buffer_put(words, &word, sizeof(word));
}

/* The unwinding of the copy finds the native frames later, and each anchor's among them. */
__u32 walker_native_count(struct walker *walker)
{
    (void)walker;
    return 0;
}

bool walker_native_is_whole(struct walker *walker)
{
    (void)walker;
    return false;
}

__u64 walker_native_address(struct walker *walker, __u32 native)
{
    (void)walker, (void)native;
    return 0;
}

__u32 walker_native_sp(struct walker *walker, __u32 native)
{
    (void)walker, (void)native;
    return 0;
}

__u64 walker_recall(struct walker *walker, __u64 key)
{
    return map_get(&host_of(walker)->memos, key);
}

void walker_remember(struct walker *walker, __u64 key, __u64 value)
{
    struct map *memos = &host_of(walker)->memos;
    if (!value || map_put(memos, key, value))
        map_remove(memos, key);
}

/* Each thread's copy has all of its own notes, since the copy of another may go unused. */
bool walker_needs_note(struct walker *walker, __u64 id)
{
    return !map_get(&host_of(walker)->noted, id);
}

void walker_send_note(struct walker *walker, __u64 id)
{
    struct host_walker *host = host_of(walker);
    struct thread_reading *reading = host->reading;
    size_t size = walker->note_words * sizeof(__u64);
    struct rs_runtime_note note = {{.type = RS_RECORD_RUNTIME_NOTE,
                                    .size = (__u32)(sizeof(note) + size),
                                    .pid = reading->thread->pid,
                                    .tid = reading->thread->tid},
                                   walker->image,
                                   walker->kind};
    (void)map_put(&host->noted, id, true);
    if (reading->notes.size + note.header.size > (reading->note_limit ?: DEFAULT_NOTE_LIMIT))
        return;
    buffer_put(&reading->notes, &note, sizeof(note));
    buffer_put(&reading->notes, walker->note_body, size);
}
