/*
 * Finds the goroutine that a thread runs for, and walks its pprof labels. Go's frames are native
 * ones, so the walk adds only one word, which stands for the labels. See abi/runtimes/walker.h.
 *
 * A set of labels never changes, but is freed and its place used again. So its id is a hash of its
 * texts. Its note has the id, and then a part for each key and each value.
 */
#pragma once

#include "abi/runtimes/walker.h"

#define GO_MAX_TURNS 512
#define GO_MAX_LABELS 64
/* One byte more is read of a longer key or value, to show that it is cut. */
#define GO_MAX_TEXT 256
#define GO_TEXT_WORDS (GO_MAX_TEXT / 8 + 2) /* with its size */

#define GO_STRING_SIZE 16
/* The runtime's `hmap`, and its buckets for a map[string]string, from Go 1.18 to 1.23. */
#define GO_MAP_COUNT 0
#define GO_MAP_FLAGS 8
#define GO_MAP_ORDER 9
#define GO_MAP_BUCKETS 16
#define GO_MAP_OLD_BUCKETS 24
#define GO_MAP_SIZE 32
#define GO_MAP_GROWS_TO_SAME_SIZE 8
#define GO_MAP_MAX_ORDER 5
#define GO_BUCKET_CELLS 8
#define GO_BUCKET_KEYS 8
#define GO_BUCKET_VALUES (GO_BUCKET_KEYS + GO_BUCKET_CELLS * GO_STRING_SIZE)
#define GO_BUCKET_OVERFLOW (GO_BUCKET_VALUES + GO_BUCKET_CELLS * GO_STRING_SIZE)
#define GO_BUCKET_SIZE (GO_BUCKET_OVERFLOW + 8)
/* A cell whose first byte of hash is less is empty, or has been moved to the new buckets. */
#define GO_LEAST_HASH 5

enum go_phase {
    GO_AT_SET,
    GO_AT_ITEM, /* of the slice, or of an array of buckets */
    GO_AT_CELL,
    GO_AT_KEY,
    GO_AT_VALUE,
    GO_AT_END,
};

/* Where a goroutine goes on when its thread comes back to its stack. */
struct go_saved {
    __u64 pc;
    __u64 sp;
    __u64 fp;
    __u64 lr;
};

struct go_walk {
    struct walker walker;
    struct rs_go layout;
    /* Addresses of `g`s, or 0. */
    __u64 running;   /* the one whose stack Go takes the thread to be on */
    __u64 own;       /* that of the thread's own stack */
    __u64 goroutine; /* the one that the thread runs for */
    struct go_saved saved;

    __u64 labels;
    __u64 item;
    __u64 items_left;
    __u64 old_items; /* a map that is growing still has labels in its old buckets */
    __u64 old_items_left;
    __u64 map_count;
    __u64 loaded; /* bytes of the bucket in hand */
    __u64 label_hash;
    __u64 hash; /* a sum, since a map's order is random */
    __u32 phase;
    __u32 cell; /* the one after that in hand */
    __u32 key;  /* offsets in `object`, which holds the bucket or the slice's item */
    __u32 value;
    __u32 label_count;
};

/* Whether the recorder will unwind the thread from its leaf, in a copy of only one stack. */
WALKER_WORLD bool go_is_left_to_copy(struct walker *walker);

/* Sets `running`, `own` and `goroutine`, and returns the thread's `m`; or 0. */
WALKER_INLINE __u64 go_try_running(struct go_walk *walk, __u64 running)
{
    struct walker *walker = &walk->walker;
    const struct rs_go *go = &walk->layout;
    __u64 thread = walker_word_at(walker, running + go->g_m);
    if (!running || !thread || !walker_load(walker, thread, go->m_curg + 8ull))
        return 0;
    walk->running = running;
    walk->own = walker_field(walker, go->m_g0);
    walk->goroutine = walker_field(walker, go->m_curg);
    return thread;
}

WALKER_INLINE __u64 go_find_thread(struct go_walk *walk)
{
    struct walker *walker = &walk->walker;
    __u64 offset = walk->layout.thread_local;
    if (walk->layout.thread_local_slot)
        offset = walker_word_at(walker, walk->layout.thread_local_slot);
    __u64 running = walker_word_at(walker, walker->thread_pointer + offset);
#ifdef RS_AARCH64
    /* Go's code keeps it in a register, and has a thread-local one only for the sake of C. */
    if (!running)
        running = walker_register(walker, RS_REG_X28);
#endif
    return running ? go_try_running(walk, running) : 0;
}

/* Whether the goroutine's last step was a call for more stack. */
WALKER_INLINE bool go_has_called_morestack(struct go_walk *walk)
{
    struct walker *walker = &walk->walker;
    __u64 pc = walk->saved.pc;
    if (!walk->goroutine || !walker_load(walker, pc - 8, 8))
        return false;
    __u32 last = walker_field(walker, 0) >> 32;
#ifdef RS_AARCH64
    bool is_call = last >> 26 == 0x25;
    __u64 target = pc - 4 + (__u64)((__s64)(__s32)(last << 6) >> 4);
#else
    bool is_call = (__u8)(walker_field(walker, 0) >> 24) == 0xe8;
    __u64 target = pc + (__u64)(__s64)(__s32)last;
#endif
    return is_call && rs_go_code_has(&walk->layout.morestack, target);
}

WALKER_INLINE bool go_may_be_growing(struct go_walk *walk)
{
    return walk->running == walk->own && go_has_called_morestack(walk);
}

WALKER_INLINE void go_begin_labels(struct go_walk *walk, __u64 labels)
{
    walk->labels = labels;
    walk->phase = GO_AT_SET;
    walk->hash = walk->label_count = 0;
}

WALKER_INLINE void go_begin(struct go_walk *walk)
{
    struct walker *walker = &walk->walker;
    const struct rs_go *go = &walk->layout;
    walk->running = walk->own = walk->goroutine = 0;
    go_begin_labels(walk, 0);
    __u64 thread = go_find_thread(walk);
    if (!walk->goroutine || !walker_load(walker, walk->goroutine, go->g_labels + 8ull) ||
        walker_field(walker, go->g_m) != thread) {
        walk->goroutine = 0;
        return;
    }
    walk->labels = walker_field(walker, go->g_labels);
    walk->saved.pc = walker_field(walker, go->g_pc);
    walk->saved.sp = walker_field(walker, go->g_sp);
    walk->saved.fp = walker_field(walker, go->g_fp);
    walk->saved.lr = walker_field(walker, go->g_lr);
    if (go_is_left_to_copy(walker) && go_may_be_growing(walk))
        walker->stop = RS_STOP_COPY_ENDED;
}

/* These steps return true to give up: a part of a set could pass for another set. */

WALKER_INLINE bool go_open_set(struct go_walk *walk)
{
    struct walker *walker = &walk->walker;
    if (!walk->labels || !walker_load(walker, walk->labels, walk->layout.labels_are_map ? 8 : 16))
        return true;
    walker_begin_note(walker);
    walker_note_word(walker, 0);
    walk->phase = GO_AT_ITEM;
    walk->item = walker_field(walker, 0);
    walk->items_left = walker_field(walker, 8);
    walk->old_items = 0;
    if (!walk->layout.labels_are_map)
        return false;
    if (!walker_load(walker, walk->item, GO_MAP_SIZE))
        return true;
    __u8 order = (__u8)walker_field(walker, GO_MAP_ORDER);
    bool keeps_size = walker_field(walker, GO_MAP_FLAGS) & GO_MAP_GROWS_TO_SAME_SIZE;
    walk->map_count = walker_field(walker, GO_MAP_COUNT);
    walk->item = walker_field(walker, GO_MAP_BUCKETS);
    walk->items_left = 1ull << walker_at_most(order, GO_MAP_MAX_ORDER);
    walk->old_items = walker_field(walker, GO_MAP_OLD_BUCKETS);
    walk->old_items_left = walk->items_left >> !keeps_size;
    return false;
}

/*
 * Go does not clear fresh memory, so empty cells may lie in a page that is absent. They read as
 * zeros, and the map's count shows whether a label was missed.
 */
WALKER_INLINE void go_load_bucket(struct go_walk *walk, __u64 bucket)
{
    walk->phase = GO_AT_CELL;
    walk->cell = 0;
    walk->loaded = GO_BUCKET_SIZE;
    if (walker_load(&walk->walker, bucket, GO_BUCKET_SIZE))
        return;
    walk->loaded = walker_at_most(RS_COPY_PAGE - bucket % RS_COPY_PAGE, GO_BUCKET_SIZE);
    walker_load(&walk->walker, bucket, walk->loaded);
}

WALKER_INLINE bool go_next_item(struct go_walk *walk)
{
    bool is_map = walk->layout.labels_are_map;
    if (!walk->items_left) {
        walk->phase = walk->old_items ? GO_AT_ITEM : GO_AT_END;
        walk->item = walk->old_items;
        walk->items_left = walk->old_items_left;
        walk->old_items = 0;
        return is_map && walk->phase == GO_AT_END && walk->label_count != walk->map_count;
    }
    __u64 item = walk->item;
    walk->item += is_map ? GO_BUCKET_SIZE : 2 * GO_STRING_SIZE;
    walk->items_left--;
    if (is_map) {
        go_load_bucket(walk, item);
        return false;
    }
    walk->phase = GO_AT_KEY;
    walk->key = 0;
    walk->value = GO_STRING_SIZE;
    return !walker_load(&walk->walker, item, 2ull * GO_STRING_SIZE);
}

WALKER_INLINE bool go_next_cell(struct go_walk *walk)
{
    struct walker *walker = &walk->walker;
    __u32 cell = walk->cell++;
    if (cell < GO_BUCKET_CELLS) {
        if ((__u8)(walker_field(walker, 0) >> cell * 8) < GO_LEAST_HASH)
            return false;
        walk->key = GO_BUCKET_KEYS + cell * GO_STRING_SIZE;
        walk->value = GO_BUCKET_VALUES + cell * GO_STRING_SIZE;
        walk->phase = GO_AT_KEY;
        return walk->value + GO_STRING_SIZE > walk->loaded;
    }
    __u64 overflow = walker_field(walker, GO_BUCKET_OVERFLOW);
    walk->phase = GO_AT_ITEM;
    if (overflow)
        go_load_bucket(walk, overflow);
    return false;
}

/* Adds the key or the value in hand to the note, and to the hash. */
WALKER_INLINE bool go_take_text(struct go_walk *walk)
{
    struct walker *walker = &walk->walker;
    __u32 string = walk->phase == GO_AT_KEY ? walk->key : walk->value;
    __u64 size = walker_at_most(walker_field(walker, string + 8), GO_MAX_TEXT + 1);
    __u64 *part =
        &walker->note_body[walker_at_most(walker->note_words, WALKER_NOTE_WORDS - GO_TEXT_WORDS)];
    __u64 first = walker->note_words;
    /* The read leaves the rest of its last word as it was. */
    part[walker_at_most((size + 7) / 8, GO_TEXT_WORDS - 1)] = 0;
    walker_note_part(walker, walker_field(walker, string), size);
    __u64 words = walker->note_words - first;
    __u64 hash = walk->phase == GO_AT_KEY ? 0 : walk->label_hash;
    for (__u64 i = 0; i < GO_TEXT_WORDS && i < words; i++)
        hash = hash_mix(hash, part[i]);
    walk->label_hash = hash;
    if (walk->phase == GO_AT_KEY) {
        walk->phase = GO_AT_VALUE;
        return false;
    }
    /* One mixing spreads a word's top byte over too few bits for a sum. */
    walk->hash += hash_mix(hash_mix(hash, 0), 0);
    walk->phase = walk->layout.labels_are_map ? GO_AT_CELL : GO_AT_ITEM;
    if (++walk->label_count == GO_MAX_LABELS ||
        walker->note_words + 2 * GO_TEXT_WORDS > WALKER_NOTE_WORDS)
        walk->phase = GO_AT_END;
    return false;
}

WALKER_INLINE bool go_close_set(struct go_walk *walk)
{
    struct walker *walker = &walk->walker;
    __u64 id = RS_GO_LABELS | hash_mix(walker->image, walk->hash) % RS_GO_LABELS;
    if (!walk->label_count || walker->count + 2 > walker->room)
        return true;
    walker->note_body[0] = id;
    if (walker_needs_note(walker, id))
        walker_send_note(walker, id);
    walker_emit(walker, RS_ANCHOR_AT_ROOT);
    walker_emit(walker, RS_FRAME(RS_FRAME_go, 1, id));
    return true;
}

WALKER_STEP(go, go_take_text)

WALKER_INLINE bool go_seek_label(struct go_walk *walk)
{
    switch (walk->phase) {
    case GO_AT_SET:
        return go_open_set(walk);
    case GO_AT_ITEM:
        return go_next_item(walk);
    case GO_AT_CELL:
        return go_next_cell(walk);
    default:
        return go_close_set(walk);
    }
}

WALKER_STEP(go, go_seek_label)

WALKER_INLINE bool go_turn(struct go_walk *walk)
{
    if (walk->phase == GO_AT_KEY || walk->phase == GO_AT_VALUE)
        return WALKER_CALL(walk, go_take_text);
    return WALKER_CALL(walk, go_seek_label);
}
