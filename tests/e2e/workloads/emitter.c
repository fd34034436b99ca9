/*
 * Runs the functions of emitted.S from anonymous memory. Each has a mapping of its own at a known
 * address, which tells them apart however a profiler names them. SCENE names what work() repeats.
 */
#include <sys/mman.h>

#include "judged.h"

#ifndef SCENE
#define SCENE run_leaf
#endif

enum {
    BASE = 0x7000000,
    SPACING = 0x100000,
    CODE_SIZE = 256,
    TURNS = 500000,
    PHASE_MS = 150
};
enum slot {
    FIRST,
    SECOND,
    THIRD
};

typedef void function(long turns, void *next, void *after_next);

extern const char leaf[], frameless[], frameless_caller[], framed[], framed_caller[];
extern const char small_frame[], large_frame[];
extern void *stale_address;

static const char *installed[THIRD + 1];

FRAMELESS char *address_of(enum slot slot)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return (char *)(BASE + (unsigned long)slot * SPACING);
}

/* Writes over the slot's code, of which the kernel tells nobody, unless `anew`. */
static FRAME void install(enum slot slot, const char *code, int anew)
{
    char *start = address_of(slot);
    if (installed[slot] && anew)
        CHECK(munmap(start, CODE_SIZE) == 0);
    if (!installed[slot] || anew)
        CHECK(mmap(start, CODE_SIZE, PROT_READ | PROT_WRITE | PROT_EXEC,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == start);
    memcpy(start, code, CODE_SIZE);
    __builtin___clear_cache(start, start + CODE_SIZE);
    installed[slot] = code;
}

FRAMELESS function *emit(enum slot slot, const char *code, int anew)
{
    if (installed[slot] != code)
        install(slot, code, anew);
    return (function *)address_of(slot);
}

FRAME void callback(long turns)
{
    while (turns--)
        __asm__ volatile("");
}

FRAMELESS void run_leaf(void)
{
    emit(FIRST, leaf, 0)(TURNS, NULL, NULL);
}

FRAMELESS void run_frameless(void)
{
    emit(FIRST, frameless, 0)(TURNS, NULL, NULL);
}

/* With one turn, the function is nearly all prologue and epilogue. */
FRAMELESS void run_briefly(void)
{
    function *brief = emit(FIRST, framed, 0);
    for (int turn = 0; turn < TURNS; turn++)
        brief(1, NULL, NULL);
}

FRAMELESS void frameless_calls_c(void)
{
    emit(FIRST, frameless_caller, 0)(TURNS, callback, NULL);
}

FRAMELESS void framed_calls_c(void)
{
    emit(FIRST, framed_caller, 0)(TURNS, callback, NULL);
}

FRAMELESS void frameless_between_framed(void)
{
    function *second = emit(SECOND, frameless_caller, 0), *third = emit(THIRD, framed, 0);
    emit(FIRST, framed_caller, 0)(TURNS, second, third);
}

FRAMELESS void framed_between_frameless(void)
{
    function *second = emit(SECOND, framed_caller, 0), *third = emit(THIRD, frameless, 0);
    emit(FIRST, frameless_caller, 0)(TURNS, second, third);
}

FRAMELESS void alternate(int anew)
{
    function *latest =
        emit(FIRST, installed[FIRST] == small_frame ? large_frame : small_frame, anew);
    for (long long deadline = cpu_deadline(PHASE_MS); before(deadline);)
        latest(TURNS, stale_address, NULL);
}

FRAMELESS void rewrite(void)
{
    alternate(0);
}

FRAMELESS void map_again(void)
{
    alternate(1);
}

FRAME void work(int ms)
{
    for (long long deadline = cpu_deadline(ms); before(deadline);)
        SCENE();
}
