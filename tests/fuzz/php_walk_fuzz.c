/* PHP's walk and the naming of its frames, on an engine that the input damages. */
#include "fuzz.h"
#include "runtimes/php/engine.h"

void fuzz_one(struct cursor in)
{
    engine_build_scene(cursor_byte(&in) % COUNT_OF(engine_builds));
    played_memory.failing = cursor_byte(&in);
    played_damage(in);
    require(engine_walk().frames <= RS_MAX_USER_FRAMES);
}
