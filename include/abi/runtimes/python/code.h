/*
 * The part of the walk (walk.h) that reads one CPython frame, and identifies and describes its
 * code.
 */
#pragma once

#include "abi/runtimes/window.h"

/* Most names, and most short functions' tables of lines, are no longer than this. */
#define PYTHON_GLANCE 112u
/* What the recorder is asked to fetch of a table whose length cannot be read. */
#define PYTHON_BLIND_LINES 1024u
#define PYTHON_FILE_BITS 4
/* No known version has what is needed of a frame, or of a code object, further in. */
#define PYTHON_MAX_FRAME 112u
#define PYTHON_MAX_CODE 224u

/* A file's name that this walk has read. */
struct python_file {
    __u64 address; /* 0 if the entry is unused */
    __u64 digest;
};

/* The code object in hand. */
struct python_code {
    __u64 type; /* of code objects, once one has been checked; or 0 */
    __u64 address;
    __u64 id;
    __u64 name;
    __u64 file;
    __u64 lines;
    __u32 first_line;
    __u32 serial; /* 0 if it has none */
    __u32 position;
    __u32 lines_sent;
    __u32 lines_left; /* not 0 while further notes are to follow */
    struct python_file files[1 << PYTHON_FILE_BITS];
    struct window objects;
    struct window texts;
    struct window tables;
};

WALKER_INLINE void python_code_begin(struct python_code *code)
{
    code->type = code->lines_left = 0;
    for (int i = 0; i < 1 << PYTHON_FILE_BITS; i++)
        code->files[i].address = 0;
    window_begin(&code->objects);
    window_begin(&code->texts);
    window_begin(&code->tables);
}

WALKER_INLINE struct python_file *python_file_of(struct python_code *code)
{
    return &code->files[walker_at_most(hash_mix(0, code->file) >> (64 - PYTHON_FILE_BITS),
                                       (1u << PYTHON_FILE_BITS) - 1)];
}

/*
 * A type is known by the sizes that it gives its objects. Its address may be in no table of
 * symbols, and its name in a page that a forked child has not touched.
 */
WALKER_INLINE bool python_is_code_type(struct walker *walker, const struct rs_python *python,
                                       __u64 type)
{
    __u64 item_size = python->frame_owner == RS_PYTHON_ABSENT ? 0 : 2;
    return walker_load(walker, type + python->shapes.head + 16, 16) &&
           walker_field(walker, 0) == python->code_size && walker_field(walker, 8) == item_size;
}

/* `instruction` points into the code object, or into a thread's copy, whose number is `copy`. */
WALKER_INLINE __u32 python_position_of(struct walker *walker, const struct rs_python *python,
                                       __u64 code, __u64 instruction, __u32 copy)
{
    __u64 count = walker_field(walker, python->shapes.head);
    __u64 start = code + python->code_size;
    if (copy)
        start = walker_word_at(walker, walker_field(walker, python->code_copies) + 8 + 8ull * copy);
    __u64 position = (instruction + 2 - start) / 2;
    return position <= count ? (__u32)position : RS_PYTHON_UNKNOWN_POSITION;
}

/* How much of a frame is needed. */
WALKER_INLINE __u64 python_frame_size(const struct rs_python *python)
{
    bool has_owner = python->frame_owner != RS_PYTHON_ABSENT;
    return has_owner ? python->frame_owner + 1ull : python->frame_instruction + 4ull;
}

/*
 * Begins the id from the code object that was loaded last. Code is freed and its place used again,
 * as are the places of its name, its file's name and its lines. So the id must go on to cover what
 * those hold. A serial number is not enough: it starts again at each Py_Initialize.
 */
WALKER_INLINE void python_begin_id(struct walker *walker, const struct rs_python *python,
                                   struct python_code *code)
{
    code->name = walker_field(walker, python->code_name);
    code->file = walker_field(walker, python->code_file);
    code->lines = walker_field(walker, python->code_lines);
    code->first_line = (__u32)walker_field(walker, python->code_first_line);
    code->serial = 0;
    if (python->code_version != RS_PYTHON_ABSENT)
        code->serial = (__u32)walker_field(walker, python->code_version);
    __u64 hash = hash_mix(walker->image, code->address);
    hash = hash_mix(hash, (__u64)code->serial << 32 | code->first_line);
    code->id = hash_mix(hash_mix(hash_mix(hash, code->name), code->file), code->lines);
}

/* Follows the load of a frame. Returns false unless the frame has a code object. */
WALKER_INLINE bool python_load_code(struct walker *walker, const struct rs_python *python,
                                    struct python_code *code)
{
    /* The low bits may be a tag. */
    code->address = walker_field(walker, python->frame_code) & -8ull;
    __u64 instruction = walker_field(walker, python->frame_instruction);
    __u32 copy = 0;
    if (python->frame_copy != RS_PYTHON_ABSENT)
        copy = (__u32)walker_field(walker, python->frame_copy);
    __u64 size = copy ? python->code_size : python->code_lines + 8ull;
    if (!window_load(walker, &code->objects, code->address, size, PYTHON_MAX_CODE))
        return false;
    __u64 type = walker_field(walker, python->shapes.head - 8ull);
    python_begin_id(walker, python, code);
    /* A number is -1 at first. It counts bytes in 3.9, and instructions in 3.10. */
    if (python->frame_owner == RS_PYTHON_ABSENT)
        code->position = (__u32)((__s32)instruction >> (python->shapes.minor == 9)) + 1;
    else
        code->position = python_position_of(walker, python, code->address, instruction, copy);
    if (type != code->type && !python_is_code_type(walker, python, type))
        return false;
    code->type = type;
    return type != 0;
}

/* Of the string whose length begins the last load: the bytes from there to its end. */
WALKER_INLINE __u64 python_text_size(const struct walker *walker, struct rs_python_shapes shapes)
{
    __u64 state = walker_field(walker, RS_PYTHON_TEXT_STATE) >> (shapes.kind_shift & 15);
    __u64 size = walker_field(walker, 0) * RS_PYTHON_WIDTH(state) * RS_PYTHON_IS_COMPACT(state);
    size += RS_PYTHON_IS_ASCII(state) ? shapes.ascii_data : shapes.compact_data;
    return walker_at_most(size, RS_PYTHON_MAX_TEXT);
}

/*
 * A hash of what a string holds, or of a table's length and first bytes. `at` is where its length
 * is. An object that is not resident gives 0: nothing has been written there lately.
 */
WALKER_INLINE __u64 python_digest(struct walker *walker, const struct rs_python *python,
                                  struct python_code *code, __u64 at, bool is_text)
{
    /* The next page may be absent, which would fail the whole read. */
    __u64 loaded = 4096 - (at & 4095);
    loaded = loaded < RS_PYTHON_TEXT_STATE + 8 ? RS_PYTHON_TEXT_STATE + 8 : loaded;
    loaded = walker_at_most(loaded, PYTHON_GLANCE);
    if (!window_load(walker, is_text ? &code->texts : &code->tables, at, loaded, PYTHON_GLANCE))
        return 0;
    if (is_text && walker_field(walker, RS_PYTHON_TEXT_HASH) != -1ull)
        return walker_field(walker, RS_PYTHON_TEXT_HASH);
    __u64 size =
        is_text ? python_text_size(walker, python->shapes)
                : walker_at_most(walker_field(walker, 0) + RS_PYTHON_BYTES_DATA, PYTHON_GLANCE);
    __u64 words = (size + 7) / 8;
    if (words * 8 > loaded && !walker_load(walker, at, words * 8))
        return 0;
    __u64 hash = 0;
#ifdef __bpf__
#pragma nounroll
#endif
    for (__u64 i = 0; i < RS_PYTHON_MAX_TEXT / 8 && i < words; i++)
        hash = hash_mix(hash, walker_field(walker, 8 * i));
    return hash;
}

/* Completes the id. A serial number stands in for the lines. */
WALKER_INLINE void python_finish_id(struct walker *walker, const struct rs_python *python,
                                    struct python_code *code)
{
    __u64 head = python->shapes.head;
    struct python_file *file = python_file_of(code);
    if (file->address != code->file) {
        file->address = code->file;
        file->digest = python_digest(walker, python, code, code->file + head, true);
    }
    if (!code->serial)
        code->id =
            hash_mix(code->id, python_digest(walker, python, code, code->lines + head, false));
    __u64 name = python_digest(walker, python, code, code->name + head, true);
    code->id = hash_mix(hash_mix(hash_mix(code->id, name), file->digest), 0);
    code->id >>= 64 - RS_PYTHON_ID_BITS;
}

/* Needs room for two words. Returns whether the recorder has to be told of the code. */
WALKER_INLINE bool python_emit(struct walker *walker, const struct rs_python *python,
                               struct python_code *code)
{
    python_finish_id(walker, python, code);
    __u64 value = code->id << RS_PYTHON_POSITION_BITS;
    if (code->position >> RS_PYTHON_POSITION_BITS) {
        walker_emit(walker, RS_FRAME(RS_FRAME_python, 2, value));
        walker_emit(walker, code->position);
    } else {
        walker_emit(walker, RS_FRAME(RS_FRAME_python, 1, value | code->position));
    }
    return walker_needs_note(walker, code->id);
}

WALKER_INLINE void python_note_text(struct walker *walker, const struct rs_python *python,
                                    __u64 text)
{
    __u64 at = text + python->shapes.head;
    bool is_resident = walker_load(walker, at, RS_PYTHON_TEXT_STATE + 8);
    walker_note_part(walker, at,
                     is_resident ? python_text_size(walker, python->shapes) : RS_PYTHON_MAX_TEXT);
}

/* Sends the code's first note, or the next one while `lines_left` is not 0. */
WALKER_INLINE void python_send_note(struct walker *walker, const struct rs_python *python,
                                    struct python_code *code)
{
    __u64 lines = code->lines + python->shapes.head;
    walker_begin_note(walker);
    walker_note_word(walker, code->id);
    walker_note_word(walker, code->lines_left ? code->lines_sent : 0);
    if (!code->lines_left) {
        __u64 shapes;
        __builtin_memcpy(&shapes, &python->shapes, sizeof(shapes));
        walker_note_word(walker, code->first_line);
        walker_note_word(walker, shapes);
        python_note_text(walker, python, code->name);
        python_note_text(walker, python, code->file);
        __u64 length = walker_load(walker, lines, 8) ? walker_field(walker, 0) : PYTHON_BLIND_LINES;
        code->lines_left =
            RS_PYTHON_BYTES_DATA + (__u32)walker_at_most(length, RS_PYTHON_MAX_LINES);
        code->lines_sent = 0;
    }
    __u32 size = (__u32)walker_at_most(code->lines_left, WALKER_MAX_PART);
    walker_note_part(walker, lines + code->lines_sent, size);
    code->lines_sent += size;
    code->lines_left -= size;
    walker_send_note(walker, code->id);
}
