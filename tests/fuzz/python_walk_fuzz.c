/*
 * CPython's memory and notes. The first byte picks the version, and the second a thread's frames,
 * asyncio's tasks, or notes and words that no walker would send.
 */
#include "../unit/runtimes/python/tasks_image.h"
#include "fuzz.h"
#include "os/clock.h"

static struct cursor forged;

/* Each part is a note, and the first word of each also makes a frame of that id. */
static int read_forged(void **reader, struct runtime_file file, struct thread_reading *reading)
{
    (void)reader, (void)file;
    buffer_put_fixed(&reading->words, RS_ANCHOR_AT_ROOT, sizeof(uint64_t));
    for (int i = 0; i < 8 && cursor_left(&forged); i++) {
        struct cursor part = fuzz_part(&forged);
        uint64_t position = cursor_fixed(&part, 3);
        uint64_t id = cursor_byte(&part);
        size_t size = cursor_left(&part) & -sizeof(uint64_t);
        struct rs_runtime_note note = {.header.size = (__u32)(sizeof(note) + sizeof(id) + size)};
        buffer_put(&reading->notes, &note, sizeof(note));
        buffer_put_fixed(&reading->notes, id, sizeof(id));
        buffer_put(&reading->notes, part.at, size);
        uint64_t words[] = {RS_FRAME(RS_FRAME_python, 2, id << RS_PYTHON_POSITION_BITS), position};
        buffer_put(&reading->words, words, sizeof(words));
    }
    return 0;
}

void fuzz_one(struct cursor in)
{
    struct version version = versions[cursor_byte(&in) % COUNT_OF(versions)];
    uint8_t reader = cursor_byte(&in) % 3;
    if (reader == 0) {
        build_thread(version, 5, 2);
        add_thread(add_interpreter(), OWN_THREAD, make_frames(2, 1));
        played_damage(in);
        walk_thread();
    } else if (reader == 1) {
        build_tasks(version);
        played_damage(in);
        list_tasks(clock_now() + NS_PER_SECOND);
        for (size_t i = 0; i < MIN(tasks.list.entries.count, TASK_COUNT); i++)
            name_task(i);
    } else {
        struct runtime runtime = python_runtime;
        runtime.read_thread = read_forged;
        forged = in;
        begin_image(version);
        played_walk(&runtime, &image.facts, &(struct rs_thread){0});
    }
}
