#include "runtimes/python/awaits.h"

#include <string.h>

/* A generator, a coroutine or an asynchronous generator. All three begin alike. */
struct generator {
    enum python_progress progress;
    uint64_t frame;
    uint64_t awaited; /* 0 unless it is suspended in an await or a `yield from` */
};

/* Before 3.11, the frame is an object of its own, and repeats YIELD_FROM when it is resumed. */
static struct generator read_with_frame_object(struct python_memory *memory,
                                               const struct rs_python *python, uint64_t object)
{
    enum {
        GENERATOR_FRAME = 16,
        FRAME_STACK = 64,
        FRAME_STACK_TOP_3_9 = 72,
        FRAME_STACK_DEPTH_3_10 = 80,
        FRAME_STATE = 12, /* from its instruction */
        CODE_INSTRUCTIONS = 48,
        BYTES_DATA = 32,
        YIELD_FROM = 72
    };
    uint64_t frame = python_word(memory, object + GENERATOR_FRAME);
    if (!frame)
        return (struct generator){.progress = PYTHON_FINISHED};
    bool is_3_9 = python->shapes.minor == 9;
    int64_t last = (int32_t)python_number(memory, frame + python->frame_instruction, 4);
    int8_t state =
        (int8_t)python_number(memory, frame + python->frame_instruction + FRAME_STATE, 1);
    if (is_3_9 ? state != 0 : state >= 0)
        return (struct generator){.progress = PYTHON_RUNNING};
    if (last < 0)
        return (struct generator){PYTHON_NOT_STARTED, frame, 0};
    uint64_t code = python_word(memory, frame + python->frame_code);
    uint64_t instructions = python_word(memory, code + CODE_INSTRUCTIONS) + BYTES_DATA;
    if (python_number(memory, instructions + (uint64_t)last * (is_3_9 ? 1 : 2) + 2, 1) !=
        YIELD_FROM)
        return (struct generator){PYTHON_SUSPENDED, frame, 0};
    uint64_t top = is_3_9 ? python_word(memory, frame + FRAME_STACK_TOP_3_9)
                          : python_word(memory, frame + FRAME_STACK) +
                                8 * python_number(memory, frame + FRAME_STACK_DEPTH_3_10, 4);
    return (struct generator){PYTHON_SUSPENDED, frame, python_word(memory, top - 8)};
}

/* The values of gi_frame_state. Those between `created` and `running` mean suspended. */
struct states {
    int8_t created;
    int8_t running;
};

static struct states states_of(uint8_t minor)
{
    if (minor >= 15)
        return (struct states){0, 4};
    return (struct states){minor >= 13 ? -3 : -2, 0};
}

/* What a suspended frame awaits is on top of its stack of values. */
static uint64_t read_top(struct python_memory *memory, const struct rs_python *python,
                         uint64_t frame)
{
    enum {
        FRAME_STACK_TOP = 64,
        FRAME_LOCALS = 72
    };
    uint8_t minor = python->shapes.minor;
    uint64_t top =
        minor >= 14 ? python_word(memory, frame + FRAME_STACK_TOP)
                    : frame + FRAME_LOCALS + 8 * python_number(memory, frame + FRAME_STACK_TOP, 4);
    /* 3.15 has an index above it. The low bits may be a tag. */
    return python_word(memory, top - (minor >= 15 ? 16 : 8)) & -8ull;
}

static struct generator read_with_own_frame(struct python_memory *memory,
                                            const struct rs_python *python, uint64_t object)
{
    enum {
        STATE_BEFORE_FRAME = 5,
        RESUME_AFTER_YIELD_FROM = 2
    };
    uint8_t minor = python->shapes.minor;
    uint64_t frame = object + python->shapes.head + (minor == 11 ? 64 : 56);
    int8_t state = (int8_t)python_number(memory, frame - STATE_BEFORE_FRAME, 1);
    struct states states = states_of(minor);
    if (state == states.created)
        return (struct generator){PYTHON_NOT_STARTED, frame, 0};
    if (state < states.created || state >= states.running)
        return (struct generator){.progress =
                                      state == states.running ? PYTHON_RUNNING : PYTHON_FINISHED};
    bool awaits = state > states.created + 1;
    /* Before 3.13, only the argument of the next instruction, a RESUME, tells it from a yield. */
    if (minor < 13)
        awaits = python_number(memory, python_word(memory, frame + python->frame_instruction) + 3,
                               1) >= RESUME_AFTER_YIELD_FROM;
    return (struct generator){PYTHON_SUSPENDED, frame,
                              awaits ? read_top(memory, python, frame) : 0};
}

static bool is_among(const char *name, const char *const *names)
{
    while (*names && strcmp(name, *names) != 0)
        names++;
    return *names != NULL;
}

void python_follow_awaits(struct python_memory *memory, const struct rs_python *python,
                          uint64_t coroutine, struct python_awaits *awaits)
{
    static const char *const generators[] = {"coroutine", "generator", "async_generator", NULL};
    /* The first field of each is what it stands for. */
    static const char *const wrappers[] = {"async_generator_asend", "async_generator_athrow",
                                           "coroutine_wrapper", "anext_awaitable", NULL};
    awaits->progress = PYTHON_SUSPENDED;
    awaits->count = 0;
    uint64_t object = coroutine;
    for (size_t step = 0; object && step < PYTHON_MAX_AWAITS; step++) {
        const char *type = python_type_of(memory, object)->name;
        if (is_among(type, wrappers)) {
            object = python_word(memory, object + python->shapes.head);
            continue;
        }
        if (!is_among(type, generators)) {
            if (strcmp(type, "_asyncio.FutureIter") != 0)
                awaits->frames[awaits->count++] = 0;
            object = 0;
            break;
        }
        struct generator generator = python->shapes.minor <= 10
                                         ? read_with_frame_object(memory, python, object)
                                         : read_with_own_frame(memory, python, object);
        if (generator.progress != PYTHON_SUSPENDED)
            awaits->progress = awaits->count ? PYTHON_CHANGING : generator.progress;
        if (generator.frame)
            awaits->frames[awaits->count++] = generator.frame;
        object = generator.awaited;
    }
    awaits->is_cut = object != 0;
}
