/* The reading of HotSpot's tables, which the input damages, and a walk by whatever they say. */
#include "fuzz.h"
#include "runtimes/jvm/player.h"

void fuzz_one(struct cursor in)
{
    build_scene(cursor_byte(&in) % BUILDS);
    played_memory.reads = 0;
    played_memory.failing = cursor_byte(&in);
    played_damage(in);
    if (player_begin()) {
        struct unwind_run run = built_run(true);
        require(player_step(&run).word_count <= RS_MAX_USER_FRAMES + 1);
    }
    require(player_end());
}
