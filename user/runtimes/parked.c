#include "runtimes/parked.h"

#include <string.h>
#include <xxhash.h>

#include "base/cleanup.h"
#include "os/clock.h"
#include "runtimes/detect.h"

/* The memory that a task, and each byte that is stored, take in the end: named, and in a trace. */
#define BYTES_FOR_TASK 128
#define BYTES_FOR_STORED 8

void parked_init(struct parked_list *list, const struct rs_thread *thread, size_t limit,
                 uint64_t deadline)
{
    *list = (struct parked_list){
        .thread = {.pid = thread->pid, .tid = thread->tid, .image = thread->image},
        .limit = MIN(limit, UINT32_MAX / 2),
        .deadline = deadline};
}

void parked_deinit(struct parked_list *list)
{
    array_free(&list->entries);
    buffer_deinit(&list->store);
    buffer_deinit(&list->notes);
    map_deinit(&list->known);
    map_deinit(&list->noted);
    buffer_deinit(&list->reading.words);
    buffer_deinit(&list->reading.notes);
}

void parked_cut(struct parked_list *list, const char *reason)
{
    if (!*list->cut.text)
        error_format(&list->cut, "%s", reason);
}

bool parked_has_time(struct parked_list *list)
{
    if (clock_now() < list->deadline)
        return true;
    parked_cut(list, "reading it took too long");
    return false;
}

struct thread_reading *parked_begin(struct parked_list *list)
{
    struct thread_reading *reading = &list->reading;
    *reading = (struct thread_reading){
        .thread = &list->thread, .words = reading->words, .notes = reading->notes};
    reading->words.size = reading->notes.size = 0;
    return reading;
}

/* Drops what the store has from `start` on if it has the same already. Returns where that is. */
static uint32_t keep_once(struct parked_list *list, size_t start)
{
    struct buffer *store = &list->store;
    buffer_put_fixed(store, 0, -store->size % sizeof(uint64_t));
    if (store->failed)
        return 0;
    size_t size = store->size - start;
    uint64_t hash = XXH3_64bits(store->data + start, size);
    uint64_t known = map_get(&list->known, hash);
    if (known && memcmp(store->data + known - 1, store->data + start, size) == 0) {
        store->size = start;
        return (uint32_t)known - 1;
    }
    (void)map_put(&list->known, hash, start + 1);
    return (uint32_t)start;
}

static uint32_t keep_text(struct parked_list *list, const char *text)
{
    size_t start = list->store.size;
    if (text)
        buffer_put(&list->store, text, strnlen(text, PARKED_MAX_TEXT));
    buffer_put_fixed(&list->store, 0, 1);
    return keep_once(list, start);
}

/* The runtime's frames become one group, which is the caller of any native frames. */
static uint32_t keep_stack(struct parked_list *list)
{
    const struct thread_reading *reading = &list->reading;
    struct buffer *store = &list->store;
    size_t start = store->size;
    struct rs_stack_event event = {
        .header = {.type = RS_RECORD_SAMPLE, .pid = list->thread.pid, .tid = list->thread.tid},
        .image = list->thread.image,
        .stop = reading->stop == RS_STOP_NONE ? RS_STOP_WHOLE : reading->stop};
    event.runtime_stop = event.stop;
    buffer_extend(store, sizeof(event));
    const uint64_t *words = (const void *)reading->words.data;
    size_t count = MIN(reading->words.size / sizeof(*words), RS_MAX_USER_WORDS - 1);
    bool has_anchor = false;
    for (size_t i = 0; i < count && i + RS_FRAME_WORDS(words[i]) <= count;
         i += RS_FRAME_WORDS(words[i])) {
        if (RS_FRAME_KIND(words[i]) == RS_FRAME_ANCHOR)
            continue;
        if (RS_FRAME_KIND(words[i]) != RS_FRAME_NATIVE && !has_anchor) {
            buffer_put_fixed(store, RS_ANCHOR_AT_ROOT, sizeof(*words));
            has_anchor = true;
        }
        buffer_put(store, &words[i], RS_FRAME_WORDS(words[i]) * sizeof(*words));
    }
    if (store->failed)
        return 0;
    event.header.size = (uint32_t)(store->size - start);
    event.user_words = (uint16_t)((event.header.size - sizeof(event)) / sizeof(*words));
    memcpy(store->data + start, &event, sizeof(event));
    return keep_once(list, start);
}

static void keep_notes(struct parked_list *list)
{
    const struct buffer *notes = &list->reading.notes;
    for (size_t at = 0; at < notes->size && !notes->failed;) {
        const struct rs_runtime_note *note = (const void *)(notes->data + at);
        uint64_t hash = XXH3_64bits(note, note->header.size);
        if (!map_get(&list->noted, hash)) {
            buffer_put(&list->notes, note, note->header.size);
            (void)map_put(&list->noted, hash, true);
        }
        at += note->header.size;
    }
}

bool parked_add(struct parked_list *list, struct parked_task task)
{
    size_t used = list->entries.count * BYTES_FOR_TASK +
                  (list->store.size + list->notes.size) * BYTES_FOR_STORED;
    if (used >= list->limit) {
        parked_cut(list, "it has used its share of memory");
        return false;
    }
    struct parked_entry entry = {.kind = task.kind, .id = task.id};
    entry.name = keep_text(list, task.name);
    entry.state = keep_text(list, task.state);
    entry.stack = keep_stack(list);
    keep_notes(list);
    if (list->store.failed || list->notes.failed || list->reading.words.failed ||
        array_push(&list->entries, entry)) {
        parked_cut(list, "memory ran out");
        return false;
    }
    return parked_has_time(list);
}

static int compare_stacks(const void *left, const void *right)
{
    const struct parked_entry *a = left;
    const struct parked_entry *b = right;
    return a->stack != b->stack ? COMPARE(a->stack, b->stack) : COMPARE(a->id, b->id);
}

void parked_ask_runtimes(struct parked_list *list, const struct process_facts *facts)
{
    CLEANUP(runtime_files_deinit)
    struct runtime_files files = runtime_files_find(facts->mappings.items, facts->mappings.count);
    if (files.is_partial)
        parked_cut(list, "a file of the process could not be read");
    array_for_each(file, &files.found) {
        const struct runtime *runtime = file->finding->runtime;
        list->has_lister |= runtime->list_parked != NULL;
        if (runtime->list_parked && runtime_file_is_usable(*file))
            runtime->list_parked(*file, list);
        else if (runtime->list_parked)
            parked_cut(list, file->finding->problem.text);
    }
    array_sort(&list->entries, compare_stacks);
}
