/* HotSpot's walk, its notes and the naming of its frames, on a JVM that the input damages. */
#include "fuzz.h"
#include "runtimes/jvm/player.h"

static void walk(struct cursor in)
{
    struct unwind_run run = built_run(cursor_byte(&in) & 1);
    run.registers.value[RS_REG_PC] += (int16_t)cursor_fixed(&in, 2);
    while (cursor_left(&in)) {
        size_t number = cursor_byte(&in) % RS_REG_COUNT;
        run.registers.value[number] = built.sp + (int16_t)cursor_fixed(&in, 2);
    }
    require(player_step(&run).word_count <= RS_MAX_USER_FRAMES + 1);
}

/* A note's second word is an id, which a frame may have. */
static void take_note(struct cursor in)
{
    jvm_runtime.take_note(&player.instance, in, 1);
    cursor_take(&in, sizeof(uint64_t));
    require(player_name(cursor_fixed(&in, sizeof(uint64_t))) <= RUNTIME_MAX_INLINED);
}

void fuzz_one(struct cursor in)
{
    build_scene(cursor_byte(&in) % BUILDS);
    if (cursor_byte(&in) & 1)
        push_interpreted(built.price, 0);
    require(player_begin());
    played_memory.failing = cursor_byte(&in);
    /* The second walk has the memos of the first. */
    for (int i = 0; i < 2; i++) {
        played_damage(fuzz_part(&in));
        walk(fuzz_part(&in));
    }
    while (cursor_left(&in))
        take_note(fuzz_part(&in));
    require(player_end());
}
