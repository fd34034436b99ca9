/*
 * V8's walk, the reading of its notes and tables, and its lines, on a heap that the input damages.
 */
#include "fuzz.h"
#include "runtimes/node/heap.h"

void fuzz_one(struct cursor in)
{
    uint8_t choice = cursor_byte(&in);
    heap_build_scene(choice % LIBRARY_RELEASES, choice & 0x10);
    if (choice & 0x40)
        heap_make_bare(heap.hot);
    /* It may also have been stopped anywhere, with any frame pointer. */
    __u64 *value = heap.thread.registers.value;
    if (choice & 0x20) {
        value[RS_REG_PC] = PLAYED_BASE + cursor_fixed(&in, 2);
        value[RS_REG_FP] = value[RS_REG_SP] + 8ull * cursor_byte(&in);
    }
    played_memory.failing = cursor_byte(&in);
    played_damage(in);
    require(heap_walk().word_count <= RS_MAX_USER_WORDS);
}
