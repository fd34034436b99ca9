/* The look into a file with V8 that the input damages, and a walk by whatever layout that gives. */
#include "fuzz.h"
#include "runtimes/node/heap.h"

void fuzz_one(struct cursor in)
{
    enum library_release release = cursor_byte(&in) % LIBRARY_RELEASES;
    struct library library;
    library_build(&library, release);
    while (cursor_left(&in)) {
        size_t place = cursor_fixed(&in, 2) % sizeof(library);
        ((uint8_t *)&library)[place] = cursor_byte(&in);
    }
    struct rs_node layout;
    struct error problem;
    if (!library_detect(&library, &layout, &problem) || *problem.text)
        return;
    require(layout.data_optimization + 32u <= WALKER_OBJECT_SIZE && layout.header_size);
    heap_build_scene(release, false);
    heap.layout = layout;
    require(heap_walk().word_count <= RS_MAX_USER_WORDS);
}
