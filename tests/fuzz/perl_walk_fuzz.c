/* Perl's walk and the naming of its frames, on an interpreter that the input damages. */
#include "fuzz.h"
#include "runtimes/perl/interpreter.h"

void fuzz_one(struct cursor in)
{
    build_scene(cursor_byte(&in) % BUILDS);
    played_memory.failing = cursor_byte(&in);
    played_damage(in);
    require(built_walk().word_count <= RS_MAX_USER_WORDS);
}
