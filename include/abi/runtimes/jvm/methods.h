/*
 * Describes a site of HotSpot's code: each of its methods in a note, and then the site itself.
 * Part of walk.h.
 *
 * A class may be unloaded, and another put at the very same addresses. So a method's id includes
 * the random number that HotSpot gives to each of its names.
 */
#pragma once

#include "abi/runtimes/jvm/state.h"

#define JVM_HAS_LINES 1
#define JVM_MAX_NAME 1024u

WALKER_INLINE __u64 jvm_short(const struct jvm_walk *walk, __u64 offset)
{
    return (__u16)walker_field(&walk->walker, offset);
}

WALKER_INLINE bool jvm_read_symbol(struct jvm_walk *walk, __u32 number, __u64 slot)
{
    struct jvm_method *method = &walk->method;
    __u64 symbol = walker_word_at(&walk->walker, slot);
    if (!walker_load(&walk->walker, symbol, 8))
        return false;
    __u64 references = 0xffffull << (walk->layout.symbol_references * 8 & 63);
    method->id = hash_mix(method->id + symbol, walker_field(&walk->walker, 0) & ~references);
    method->symbols[number] = symbol + walk->layout.symbol_body;
    method->sizes[number] = jvm_short(walk, walk->layout.symbol_length);
    return true;
}

/* Follows the method to its names. Returns whether all could be read. */
WALKER_INLINE bool jvm_follow_method(struct jvm_walk *walk)
{
    struct walker *walker = &walk->walker;
    const struct rs_jvm *layout = &walk->layout;
    struct jvm_method *method = &walk->method;
    __u64 constant = walker_word_at(walker, method->address + layout->method_const);
    if (!walker_load(walker, constant, layout->const_size))
        return false;
    __u64 pool = walker_field(walker, layout->const_pool);
    __u64 name = jvm_short(walk, layout->const_name);
    __u64 size = (__u32)walker_field(walker, layout->const_words) * 8ull;
    method->code = constant + layout->const_size;
    method->code_size = jvm_short(walk, layout->const_code_size);
    method->lines_size = (size - layout->const_size - method->code_size) *
                         (walker_field(walker, layout->const_flags) & JVM_HAS_LINES);
    method->id = hash_mix(method->id + constant, size << 16 | method->code_size);

    if (!walker_load(walker, pool, layout->pool_size))
        return false;
    __u64 length = (__u32)walker_field(walker, layout->pool_length);
    __u64 klass = walker_field(walker, layout->pool_holder);
    __u64 source = jvm_short(walk, layout->pool_source);
    pool += layout->pool_size;
    if (layout->klass_source)
        source = (__u16)walker_word_at(walker, klass + layout->klass_source);
    method->sizes[2] = 0;
    /* A method that the JVM has made has a tiny pool, which the index of its file is not for. */
    return name < length && jvm_read_symbol(walk, 0, klass + layout->klass_name) &&
           jvm_read_symbol(walk, 1, pool + name * 8) &&
           (source - 1 >= length - 1 || jvm_read_symbol(walk, 2, pool + source * 8));
}

WALKER_INLINE bool jvm_read_method(struct jvm_walk *walk)
{
    struct jvm_method *method = &walk->method;
    method->id = hash_mix(walk->walker.image, method->address);
    method->code = method->code_size = 0;
    method->is_read = jvm_follow_method(walk);
    method->id = method->id >> RS_JVM_INDEX_BITS | 1ull << 32;
    return jvm_next(walk, JVM_NOTE_METHOD);
}
WALKER_STEP(jvm, jvm_read_method)

WALKER_INLINE void jvm_begin_note(struct jvm_walk *walk, enum rs_jvm_note kind, __u64 id)
{
    walk->walker.note_body[0] = kind;
    walk->walker.note_body[1] = id;
    walk->walker.note_words = 2;
}

WALKER_INLINE void jvm_send_method(struct jvm_walk *walk)
{
    struct walker *walker = &walk->walker;
    const struct jvm_method *method = &walk->method;
    if (method->is_read) {
        jvm_begin_note(walk, RS_JVM_NOTE_METHOD, method->id);
        for (int i = 0; i < 3; i++)
            walker_note_part(walker, method->symbols[i],
                             walker_at_most(method->sizes[i], JVM_MAX_NAME));
        walker_note_part(walker, method->code + method->code_size, method->lines_size);
    } else {
        jvm_begin_note(walk, RS_JVM_NOTE_UNREAD, method->id);
        walker_note_word(walker, method->address);
    }
    walker_send_note(walker, method->id);
}

/*
 * Whether what was taken for an interpreter's frame is none. A true method may be out of memory,
 * so that counts only against a guess that is not the first. A native method has no bytecode.
 */
WALKER_INLINE bool jvm_is_false_frame(const struct jvm_walk *walk)
{
    const struct jvm_method *method = &walk->method;
    if (!method->code)
        return walk->doubt.blob.kind != JVM_NOTHING && walk->doubt.guesses > 1 &&
               walk->doubt.callers < JVM_CALLERS_THAT_PROVE;
    return method->code_size && walk->bytecodes[1] - method->code > method->code_size;
}

WALKER_INLINE bool jvm_note_method(struct jvm_walk *walk)
{
    if (walk->blob.kind == JVM_INTERPRETED && jvm_is_false_frame(walk))
        return jvm_fail(walk);
    if (walker_needs_note(&walk->walker, walk->method.id))
        jvm_send_method(walk);
    return jvm_next(walk, JVM_NOTE_SITE);
}
WALKER_STEP(jvm, jvm_note_method)

/* An interpreter's site follows from its method. */
WALKER_INLINE void jvm_place_bytecode(struct jvm_walk *walk)
{
    const struct jvm_method *method = &walk->method;
    __u64 index = walk->bytecodes[0] - method->code;
    if (index >= method->code_size)
        index = walk->bytecodes[1] - method->code;
    walk->index = index < method->code_size ? index : RS_JVM_NO_INDEX;
    walk->site = jvm_site_id(hash_mix(method->id << RS_JVM_INDEX_BITS, walk->index));
    if (walk->key && method->is_read)
        walker_remember(&walk->walker, walk->key, walk->site);
}

/* Adds the method in hand to the site, and sends the site once it has its last. */
WALKER_INLINE bool jvm_note_site(struct jvm_walk *walk)
{
    struct walker *walker = &walk->walker;
    if (walk->blob.kind == JVM_INTERPRETED)
        jvm_place_bytecode(walk);
    /* Of too many, the outermost is kept, after one with no method that stands for the rest. */
    if (walk->scope_count >= RS_JVM_MAX_SCOPES)
        walk->scopes[RS_JVM_MAX_SCOPES - 2] = 0;
    __u64 last = walker_at_most(walk->scope_count, RS_JVM_MAX_SCOPES - 1);
    walk->scopes[last] = walk->method.id << RS_JVM_INDEX_BITS | (__u16)walk->index;
    walk->scope_count = last + 1;
    /* If the method's note found no room, the site's must not keep it from being tried again. */
    if (walker_needs_note(walker, walk->method.id))
        return jvm_next(walk, JVM_LEAVE);
    if (walk->scope)
        return jvm_next(walk, JVM_READ_SCOPE);
    if (walker_needs_note(walker, walk->site)) {
        jvm_begin_note(walk, RS_JVM_NOTE_SITE, walk->site);
        __builtin_memcpy(&walker->note_body[2], walk->scopes, sizeof(walk->scopes));
        walker->note_words += walk->scope_count;
        walker_send_note(walker, walk->site);
    }
    return jvm_next(walk, JVM_LEAVE);
}
WALKER_STEP(jvm, jvm_note_site)

/* Takes one of HotSpot's compressed numbers from the last load: up to 5 bytes, in base 64. */
WALKER_INLINE __u64 jvm_take_number(struct jvm_walk *walk, __u64 *offset)
{
    __u64 bytes = walker_field(&walk->walker, *offset);
    __u64 sum = 0;
    __u64 goes_on = 1;
    for (int i = 0; i < 5; i++, bytes >>= 8) {
        sum += ((bytes & 255) - walk->layout.skips_zero) * goes_on << 6 * i;
        *offset += goes_on;
        goes_on &= ((bytes & 255) + 64) >> 8;
    }
    return (__u32)sum;
}

/* A scope has its caller's offset, its method's number, and its bytecode's index plus one. */
WALKER_INLINE bool jvm_read_scope(struct jvm_walk *walk)
{
    struct walker *walker = &walk->walker;
    if (!walker_load(walker, walk->scopes_start + walk->scope, 16))
        return jvm_next(walk, JVM_LEAVE);
    __u64 offset = 0;
    __u64 caller = jvm_take_number(walk, &offset);
    __u64 number = jvm_take_number(walk, &offset);
    __u64 index = jvm_take_number(walk, &offset);
    /* A caller is written before its callees. */
    if (caller >= walk->scope || number == 0)
        return jvm_next(walk, JVM_LEAVE);
    walk->scope = caller;
    walk->index = index ? index - 1 : 0;
    walk->method.address = walker_word_at(walker, walk->metadata + (number - 1) * 8);
    return jvm_next(walk, JVM_READ_METHOD);
}
WALKER_STEP(jvm, jvm_read_scope)
