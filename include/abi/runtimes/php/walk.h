/*
 * The walk over PHP's frames. See abi/runtimes/walker.h.
 *
 * They are a list from the leaf, which has nothing on the C stack. A frame that a call of
 * execute_ex began with is flagged, and so ends a group. Two things interrupt the list:
 *
 * - A generator that `yield from` leads to has a placeholder for a caller. That lies inside the
 *   outermost generator, which links to the ones between, in the opposite order to ours.
 * - A fiber's first frame leads on to whoever resumed it, whose C stack is another.
 */
#pragma once

#include "abi/runtimes/variable.h"
#include "abi/runtimes/window.h"

#define PHP_MAX_TURNS 4096
#define PHP_MAX_UNREAD 32 /* functions in one stack that are left to the recorder */
#define PHP_HASHED_WORDS 8
#define PHP_HANDLER_FRAMES 4
#define PHP_HOME_BITS 5
#define PHP_MAX_FUNCTION 184u /* no known version has what is needed of a function further in */

enum php_phase {
    PHP_WALKING,
    PHP_COUNTING,   /* generators that wait in `yield from`, each of which gets a word */
    PHP_DELEGATING, /* the same generators, whose words are now filled in */
    PHP_DONE,
};

enum php_text {
    PHP_NAME,
    PHP_CLASS,
    PHP_FILE,
    PHP_TEXTS,
};

enum php_window {
    PHP_FRAMES,
    PHP_FUNCTIONS,
    PHP_STRINGS,
    PHP_OPS,
    PHP_WINDOWS,
};

/* A class, or none, in a file. */
struct php_home {
    __u64 scope;
    __u64 file;
    __u64 class; /* as in `texts` */
    __u64 hash;  /* of the two names; 0 if the entry is unused */
};

struct php_walk {
    struct walker walker;
    struct rs_php layout;
    __u64 next;
    __u64 anchor; /* for the open group */
    __u32 phase;
    __u32 frames;
    __u32 unread;
    __u32 ends_group; /* the last frame was the first of its call of execute_ex */
    /* The frame in hand. */
    __u64 frame;
    __u64 op;
    __u64 live_op; /* from a register, if it is the leaf; else 0 */
    __u32 flags;
    /* The generators between a placeholder and the frame that runs. */
    __u32 first_word;
    __u32 end_word;
    __u64 outermost;
    __u64 generator;
    __u64 running;
    /* The function in hand, which often is the last frame's too. Nothing is freed during a walk. */
    __u64 function;
    __u64 known_function; /* the one that the members below are of */
    __u64 id;
    __u64 ops;
    __u32 op_count;
    __u32 first_line;
    __u32 code; /* enum rs_php_code; 0 if the function cannot be read */
    __u64 scope;
    __u64 texts[PHP_TEXTS]; /* strings, as a note's words give them; or 0 */
    __u64 known_op;
    __u64 line;                                /* of `known_op`, as a frame's second word */
    struct php_home homes[1 << PHP_HOME_BITS]; /* that this walk has met */
    struct window windows[PHP_WINDOWS];
};

/* `size` is a constant multiple of 8. */
WALKER_INLINE bool php_load(struct php_walk *walk, enum php_window which, __u64 address, __u64 size)
{
    return window_load(&walk->walker, &walk->windows[which], address, size, size);
}

/*
 * Without thread safety there is one engine, whichever thread looks. Its innermost `zend_try` is on
 * the stack of the thread that runs it. Each stack but the main thread's ends at the thread
 * pointer.
 */
WALKER_INLINE bool php_is_own_thread(struct walker *walker, __u64 bailout)
{
    __u64 sp = walker_register(walker, RS_REG_SP);
    __u64 end = bailout ? bailout : ~0ull;
    return sp < end && !(sp < walker->thread_pointer && walker->thread_pointer < end);
}

/*
 * The VM saves its instruction only before what may call or throw. The JIT's code takes the place
 * of execute_ex, and saves the instruction without keeping the register up to date.
 */
WALKER_INLINE __u64 php_find_live_op(struct php_walk *walk)
{
    struct walker *walker = &walk->walker;
    __u32 natives = walker_native_count(walker);
    bool is_interpreted = natives <= 1;
    for (__u32 i = 0; i < PHP_HANDLER_FRAMES && i < natives; i++)
        is_interpreted |=
            walker_native_address(walker, i) - walk->layout.loop < walk->layout.loop_size;
    if (is_interpreted && walker_register(walker, RS_PHP_REG_FRAME) == walk->next)
        return walker_register(walker, RS_PHP_REG_OP);
    if (is_interpreted && walker_register(walker, RS_PHP_REG_TAIL_FRAME) == walk->next)
        return walker_register(walker, RS_PHP_REG_TAIL_OP);
    return 0;
}

WALKER_INLINE void php_finish(struct php_walk *walk, enum rs_stop stop)
{
    walker_close_group(&walk->walker, walk->anchor);
    walk->walker.stop = stop;
    walk->phase = PHP_DONE;
}

WALKER_INLINE void php_begin(struct php_walk *walk)
{
    struct walker *walker = &walk->walker;
    walk->anchor = RS_ANCHOR_IN_LOOP(RS_FRAME_php);
    walk->phase = PHP_DONE;
    walk->frames = walk->unread = walk->ends_group = 0;
    walk->frame = walk->known_function = walk->known_op = walk->line = 0;
    for (int i = 0; i < 1 << PHP_HOME_BITS; i++)
        walk->homes[i].hash = 0;
    for (int i = 0; i < PHP_WINDOWS; i++)
        window_begin(&walk->windows[i]);
    __u64 distance = (__u64)walk->layout.globals_frame - RS_PHP_GLOBALS_BAILOUT;
    __u64 globals = walker_variable_address(walker, walk->layout.globals);
    if (!walker_load(walker, globals + RS_PHP_GLOBALS_BAILOUT, distance + 8) ||
        !php_is_own_thread(walker, walker_field(walker, 0)))
        return;
    walk->next = walker_field(walker, distance);
    if (walk->next) {
        walk->live_op = php_find_live_op(walk);
        walk->phase = PHP_WALKING;
    } else if (walker_has_room(walker, 1)) {
        /* execute_ex frees the variables of its last frame after it has taken that off the list. */
        walker_open_group(walker);
        walker_emit(walker, RS_FRAME(RS_FRAME_php, 1, RS_PHP_NO_FRAME));
        php_finish(walk, RS_STOP_WHOLE);
    }
}

/* Returns false, having ended the walk, if there is no room. */
WALKER_INLINE bool php_count_frame(struct php_walk *walk)
{
    if (walk->frames++ < RS_MAX_USER_FRAMES && walker_has_room(&walk->walker, 3))
        return true;
    php_finish(walk, RS_STOP_TOO_DEEP);
    return false;
}

WALKER_INLINE bool php_load_frame(struct php_walk *walk, __u64 frame)
{
    struct walker *walker = &walk->walker;
    if (frame % 8 || !php_load(walk, PHP_FRAMES, frame, RS_PHP_FRAME_PREVIOUS + 8)) {
        php_finish(walk, RS_STOP_BAD_FRAME);
        return false;
    }
    walk->frame = frame;
    walk->op = walker_field(walker, RS_PHP_FRAME_OP);
    walk->function = walker_field(walker, RS_PHP_FRAME_FUNCTION);
    walk->flags = (__u32)walker_field(walker, RS_PHP_FRAME_FLAGS);
    return true;
}

/* Returns whether php_take_function is to follow. */
WALKER_INLINE bool php_take_frame(struct php_walk *walk)
{
    struct walker *walker = &walk->walker;
    if (!walk->next) {
        /* Internal functions that C code has called are in no loop, and their C frames show. */
        if (!walk->ends_group && walk->anchor != RS_ANCHOR_AT_ROOT)
            walk->anchor = RS_ANCHOR_UNPLACED;
        php_finish(walk, RS_STOP_WHOLE);
        return false;
    }
    __u64 callee = walk->frame;
    if (!php_load_frame(walk, walk->next))
        return false;
    walk->next = walker_field(walker, RS_PHP_FRAME_PREVIOUS);
    if (walk->function) {
        if (walk->ends_group)
            walker_close_group(walker, walk->anchor);
        walk->ends_group = false;
        return php_count_frame(walk);
    }
    /*
     * Any other frame without a function is a dummy, which older versions put beneath a callback.
     */
    __u64 generator = walker_field(walker, RS_PHP_FRAME_THIS);
    if (generator + walk->layout.generator_placeholder == walk->frame && walker->anchor) {
        walk->outermost = walk->generator = generator;
        walk->running = callee;
        walk->first_word = walker->count;
        walk->phase = PHP_COUNTING;
    }
    return false;
}

/* Returns whether php_take_function is to follow. */
WALKER_INLINE bool php_take_generator(struct php_walk *walk)
{
    struct walker *walker = &walk->walker;
    if (walk->phase == PHP_DELEGATING && walk->end_word == walk->first_word) {
        walk->phase = PHP_WALKING;
        return false;
    }
    if (!walker_load(walker, walk->generator, walk->layout.generator_parent + 8ull)) {
        php_finish(walk, RS_STOP_BAD_FRAME);
        return false;
    }
    __u64 frame = walker_field(walker, walk->layout.generator_frame);
    walk->generator = walker_field(walker, walk->layout.generator_parent);
    if (walk->phase == PHP_DELEGATING) {
        walk->end_word--;
        return php_load_frame(walk, frame);
    }
    /* A generator that has just returned has no frame, and the engine may still point at that. */
    if (frame == walk->running || !frame) {
        walk->generator = walk->outermost;
        walk->end_word = walker->count;
        walk->phase = PHP_DELEGATING;
    } else if (php_count_frame(walk)) {
        walker_emit(walker, RS_FRAME(RS_FRAME_php, 1, RS_PHP_UNNAMED));
    }
    return false;
}

/* Of a function with no name and no code: a fiber's first frame, or a missing constructor. */
WALKER_INLINE void php_pass_stand_in(struct php_walk *walk)
{
    if (walker_field(&walk->walker, walk->layout.function_handler))
        return;
    if (walk->anchor != RS_ANCHOR_AT_ROOT)
        walker_close_group(&walk->walker, RS_ANCHOR_UNPLACED);
    walk->anchor = RS_ANCHOR_AT_ROOT;
}

/* Returns whether php_identify and php_emit are to follow. */
WALKER_INLINE bool php_take_function(struct php_walk *walk)
{
    struct walker *walker = &walk->walker;
    const struct rs_php *php = &walk->layout;
    if (walk->function == walk->known_function && walk->function)
        return true;
    walk->known_function = 0;
    bool is_read = window_load(walker, &walk->windows[PHP_FUNCTIONS], walk->function,
                               php->function_first_line + 4ull, PHP_MAX_FUNCTION);
    /* An internal function is shorter. */
    if (!is_read && walker_load(walker, walk->function, php->function_handler + 8ull))
        is_read = (__u8)walker_field(walker, 0) == RS_PHP_INTERNAL;
    __u32 code = is_read ? (__u8)walker_field(walker, 0) : 0;
    if (is_read ? code != RS_PHP_INTERNAL && code != RS_PHP_USER && code != RS_PHP_EVAL
                : walk->unread++ >= PHP_MAX_UNREAD) {
        php_finish(walk, RS_STOP_BAD_FRAME);
        return false;
    }
    __u64 name = walker_field(walker, RS_PHP_FUNCTION_NAME);
    if (code == RS_PHP_INTERNAL && !name) {
        php_pass_stand_in(walk);
        return false;
    }
    __u64 user_mask = code == RS_PHP_INTERNAL ? 0 : ~0ull;
    walk->code = code == RS_PHP_USER && !name && !walk->next ? RS_PHP_SCRIPT : code;
    walk->texts[PHP_NAME] = name;
    walk->texts[PHP_FILE] = walker_field(walker, php->function_file) & user_mask;
    /* A file that a method includes has the method's scope. */
    walk->scope = name ? walker_field(walker, RS_PHP_FUNCTION_CLASS) : 0;
    walk->ops = walker_field(walker, php->function_ops);
    walk->op_count = (__u32)(walker_field(walker, php->function_op_count) & user_mask);
    walk->first_line = (__u32)(walker_field(walker, php->function_first_line) & user_mask);
    return true;
}

/* Of the string's text, or of its address if that cannot be read. 0 if it is no string. */
WALKER_INLINE __u64 php_hash_text(struct php_walk *walk, __u64 string)
{
    struct walker *walker = &walk->walker;
    if (!string || string & RS_PHP_UNREAD ||
        !php_load(walk, PHP_STRINGS, string, RS_PHP_STRING_TEXT + 8))
        return string + 1;
    if (!RS_PHP_IS_STRING(walker_field(walker, RS_PHP_STRING_TYPE)))
        return 0;
    __u64 length = walker_field(walker, RS_PHP_STRING_LENGTH);
    __u64 own_hash = walker_field(walker, RS_PHP_STRING_HASH);
    /* PHP's hash is weak for short texts. What follows the text is undefined. */
    __u64 start = walker_field(walker, RS_PHP_STRING_TEXT) << (length < 8 ? -length * 8 & 63 : 0);
    __u64 hash = hash_mix(hash_mix(length, own_hash), start);
    if (!own_hash && length > 8) {
        __u64 size = walker_at_most(length, PHP_HASHED_WORDS * 8ull);
        __builtin_memset(__builtin_assume_aligned(&walker->object[0], 8), 0,
                         PHP_HASHED_WORDS * 8ull);
        if (!walker_load(walker, string + RS_PHP_STRING_TEXT + length - size, size))
            return string + 1;
        for (__u64 i = 0; i < PHP_HASHED_WORDS; i++)
            hash = hash_mix(hash, walker_field(walker, i * 8));
    }
    return hash | 1;
}

/* Of the function in hand. Its `hash` is 0 if the class or the file is garbage. */
WALKER_INLINE const struct php_home *php_find_home(struct php_walk *walk)
{
    __u64 file = walk->texts[PHP_FILE];
    __u64 place = hash_mix(walk->scope, file << 1) >> (64 - PHP_HOME_BITS);
    struct php_home *home = &walk->homes[walker_at_most(place, (1u << PHP_HOME_BITS) - 1)];
    if (home->hash && home->scope == walk->scope && home->file == file)
        return home;
    __u64 class = 0;
    if (walk->scope) {
        __u64 slot = walk->scope + RS_PHP_CLASS_NAME;
        class = walker_word_at(&walk->walker, slot);
        class = class ? class : RS_PHP_UNREAD | slot;
    }
    __u64 class_hash = php_hash_text(walk, class);
    __u64 file_hash = php_hash_text(walk, file);
    *home = (struct php_home){walk->scope, file, class, 0};
    if (class_hash && file_hash)
        home->hash = hash_mix(hash_mix(0, class_hash), file_hash) | 1;
    return home;
}

/*
 * Each request frees its functions, and the next puts others in their places; so does a restart of
 * opcache. So the id comes from the texts. Returns false, having ended the walk, for garbage.
 */
WALKER_INLINE bool php_identify(struct php_walk *walk)
{
    if (walk->known_function || !walk->code)
        return true;
    __u64 name_hash = php_hash_text(walk, walk->texts[PHP_NAME]);
    const struct php_home *home = php_find_home(walk);
    if (!name_hash || !home->hash) {
        php_finish(walk, RS_STOP_BAD_FRAME);
        return false;
    }
    walk->texts[PHP_CLASS] = home->class;
    __u64 hash = hash_mix(walk->walker.image, (__u64)walk->code << 32 | walk->first_line);
    hash = hash_mix(hash_mix(hash, name_hash), home->hash);
    walk->id = hash_mix(hash, 0) >> (64 - RS_PHP_ID_BITS) | 1;
    return true;
}

WALKER_INLINE bool php_is_own_op(const struct php_walk *walk, __u64 op)
{
    return op - walk->ops < (__u64)walk->op_count * RS_PHP_OP_SIZE &&
           (op - walk->ops) % RS_PHP_OP_SIZE == 0;
}

/* As a frame's second word. A frame that is starting or throwing has no instruction of its own. */
WALKER_INLINE __u64 php_find_line(struct php_walk *walk)
{
    struct walker *walker = &walk->walker;
    __u64 op = php_is_own_op(walk, walk->live_op) ? walk->live_op : walk->op;
    if (!php_is_own_op(walk, op))
        return 0;
    /* In some versions a generator that waits is at the next instruction already. */
    if (walk->phase == PHP_DELEGATING &&
        (__u8)walker_word_at(walker, op - RS_PHP_OP_SIZE + RS_PHP_OP_CODE) == RS_PHP_YIELD_FROM)
        op -= RS_PHP_OP_SIZE;
    if (op != walk->known_op) {
        walk->known_op = op;
        walk->line = php_load(walk, PHP_OPS, op + RS_PHP_OP_LINE, 8)
                         ? (__u32)walker_field(walker, 0)
                         : RS_PHP_UNREAD | op;
    }
    return walk->line;
}

/* Returns whether the recorder has to be told of the function. */
WALKER_INLINE bool php_emit(struct php_walk *walk)
{
    struct walker *walker = &walk->walker;
    __u64 line = walk->code ? php_find_line(walk) : 0;
    __u64 step = line ? line - walk->first_line + 1 : 0;
    bool is_short = !line || step - 1 < (1u << RS_PHP_LINE_BITS) - 1;
    __u64 value = walk->id << RS_PHP_LINE_BITS | (is_short ? step : 0);
    walk->live_op = 0;
    if (walk->phase == PHP_DELEGATING) {
        if (walk->code)
            walker_put(walker, walk->end_word, RS_FRAME(RS_FRAME_php, 1, value));
    } else {
        walker_open_group(walker);
        walk->ends_group = walk->flags & RS_PHP_CALL_TOP && walk->code != RS_PHP_INTERNAL &&
                           walk->anchor != RS_ANCHOR_AT_ROOT;
        if (!walk->code) {
            walker_emit(walker, RS_FRAME(RS_FRAME_php, 3, !walk->next));
            walker_emit(walker, walk->function);
            walker_emit(walker, walk->op);
        } else if (is_short) {
            walker_emit(walker, RS_FRAME(RS_FRAME_php, 1, value));
        } else {
            walker_emit(walker, RS_FRAME(RS_FRAME_php, 2, value));
            walker_emit(walker, line);
        }
    }
    if (!walk->code || walk->known_function)
        return false;
    walk->known_function = walk->function;
    return walker_needs_note(walker, walk->id);
}

WALKER_INLINE void php_describe_text(struct walker *walker, __u64 string)
{
    bool is_read = !(string & RS_PHP_UNREAD) && walker_load(walker, string, RS_PHP_STRING_TEXT);
    __u64 length = is_read ? walker_field(walker, RS_PHP_STRING_LENGTH) : 0;
    walker_note_word(walker, is_read ? 0 : string);
    walker_note_part(walker, string + RS_PHP_STRING_TEXT, walker_at_most(length, RS_PHP_MAX_TEXT));
}

WALKER_INLINE bool php_describe(struct php_walk *walk)
{
    struct walker *walker = &walk->walker;
    walker_begin_note(walker);
    walker_note_word(walker, walk->id);
    walker_note_word(walker, walk->code);
    walker_note_word(walker, walk->first_line);
    for (int i = 0; i < PHP_TEXTS; i++)
        php_describe_text(walker, walk->texts[i]);
    walker_send_note(walker, walk->id);
    return true;
}

/*
 * Returns whether php_describe is to follow. It is one step, since a return from a BPF function
 * costs a quarter of a read where the kernel guards against speculation.
 */
WALKER_INLINE bool php_add_frame(struct php_walk *walk)
{
    bool has_frame = walk->phase == PHP_WALKING ? php_take_frame(walk) : php_take_generator(walk);
    return has_frame && php_take_function(walk) && php_identify(walk) && php_emit(walk);
}

WALKER_STEP(php, php_add_frame)
WALKER_STEP(php, php_describe)

WALKER_INLINE bool php_turn(struct php_walk *walk)
{
    if (walk->phase == PHP_DONE)
        return true;
    if (WALKER_CALL(walk, php_add_frame))
        WALKER_CALL(walk, php_describe);
    return false;
}
