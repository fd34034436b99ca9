/*
 * Finds the blob of HotSpot's code cache that holds a pc, and the site in that. Part of walk.h.
 *
 * A memo has both, so a known frame takes one read, which shows that the blob is still the same.
 */
#pragma once

#include "abi/runtimes/jvm/methods.h"

#ifdef RS_AARCH64
#include "abi/runtimes/jvm/aarch64.h"
#else
#include "abi/runtimes/jvm/x86_64.h"
#endif

#define JVM_FREE_SEGMENT 255
#define JVM_MAX_HOPS 256
#define JVM_PC_DESC_SIZE 16
#define JVM_HALVINGS_A_STEP 4

/* The parts of a memo, from its low bits on. */
#define JVM_MEMO_BLOB_BITS 28
#define JVM_MEMO_SCOPE_BITS 19
#define JVM_MEMO_EXACT (1ull << 47)
#define JVM_MEMO_ID_SHIFT 48

/* The first 8 letters of a blob's name, and those from the 14th on. */
#define JVM_NAME_UPCALL 0x735f6c6c61637075ull       /* "upcall_s" */
#define JVM_NAME_UPCALL_TYPE 0x74536c6c61637055ull  /* "UpcallSt" */
#define JVM_NAME_FLUSH 0x63695f6873756c66ull        /* "flush_ic" */
#define JVM_NAME_VERSION 0x69737265565f4d56ull      /* "VM_Versi" */
#define JVM_NAME_ACCESSOR 0x747361665f696e6aull     /* "jni_fast" */
#define JVM_NAME_VTABLE 0x6320656c62617476ull       /* "vtable c" */
#define JVM_NAME_ADAPTERS 0x204932432f433249ull     /* "I2C/C2I " */
#define JVM_NAME_CONTINUATION 0x756e69746e6f6328ull /* "(continu" */
#define JVM_NAME_DETAIL 13

/* Leaves its header loaded. Returns whether the blob is in use, and holds the frame's pc. */
WALKER_INLINE bool jvm_load_blob(struct jvm_walk *walk, __u64 start)
{
    const struct rs_jvm *layout = &walk->layout;
    struct jvm_blob *blob = &walk->blob;
    if (!walker_load(&walk->walker, start - layout->block_size,
                     layout->block_size + layout->nmethod_size))
        return false;
    __u64 words = jvm_field(walk, layout->frame_size);
    blob->start = start;
    blob->size = jvm_field(walk, layout->size);
    blob->frame_size = words < JVM_MAX_FRAME / 8 ? words * 8 : 0;
    blob->built_at =
        jvm_place(walk, layout->code_begin, start) + jvm_field(walk, layout->frame_complete);
    blob->kind =
        jvm_field(walk, layout->header_size) == layout->nmethod_size ? JVM_COMPILED : JVM_STUB;
    return jvm_field(walk, layout->is_used) && walk->frame.pc - start <= blob->size;
}

/* The blob is loaded, and `scope` set. An exact pc is a call or a safepoint that HotSpot lists. */
WALKER_INLINE bool jvm_take_site(struct jvm_walk *walk, bool is_exact)
{
    const struct rs_jvm *layout = &walk->layout;
    if (walk->blob.kind != JVM_COMPILED)
        return jvm_next(walk, JVM_READ_STUB);
    if (!is_exact && !walk->is_first && !walk->calls_stub)
        return jvm_fail(walk);
    /* At a listed call the frame has its own size, so a guess could only skip frames. */
    if (is_exact && walk->scope && !walk->frame.interrupted && !walk->calls_stub)
        walk->is_first = false;
    __u64 start = walk->blob.start;
    __u64 method = jvm_field(walk, layout->method);
    __u64 hash = hash_mix(hash_mix(walk->walker.image, start), method);
    walk->site =
        jvm_site_id(hash_mix(hash, jvm_field(walk, layout->compile_id) << 32 | walk->scope));
    if (!walker_needs_note(&walk->walker, walk->site))
        return jvm_next(walk, JVM_LEAVE);
    walk->scopes_start =
        jvm_place(walk, layout->scopes, jvm_place(walk, layout->debug_data, start));
    walk->metadata =
        jvm_place(walk, layout->metadata_base, start) + jvm_field(walk, layout->metadata);
    walk->scope_count = 0;
    walk->index = RS_JVM_NO_INDEX;
    walk->method.address = method;
    return jvm_next(walk, walk->scope ? JVM_READ_SCOPE : JVM_READ_METHOD);
}

WALKER_INLINE bool jvm_at_blob(struct jvm_walk *walk)
{
    const struct rs_jvm *layout = &walk->layout;
    walk->key = hash_mix(walk->walker.image, walk->frame.pc * 2 + walk->frame.interrupted);
    __u64 memo = walker_recall(&walk->walker, walk->key);
    __u64 start = layout->code.start + (memo & ((1ull << JVM_MEMO_BLOB_BITS) - 1)) * 8;
    if (memo && jvm_load_blob(walk, start) &&
        (__u16)jvm_field(walk, layout->compile_id) == memo >> JVM_MEMO_ID_SHIFT) {
        walk->scope = memo >> JVM_MEMO_BLOB_BITS & ((1ull << JVM_MEMO_SCOPE_BITS) - 1);
        return jvm_take_site(walk, memo & JVM_MEMO_EXACT);
    }
    walk->segment = (walk->frame.pc - !walk->frame.interrupted - layout->code.start) >>
                    (layout->segment_shift & 63);
    walk->hops = 0;
    return jvm_next(walk, JVM_FIND_BLOB);
}
WALKER_STEP(jvm, jvm_at_blob)

/* A frame that has been deoptimised returns to a handler, and keeps the true pc in a slot. */
WALKER_INLINE bool jvm_restore_pc(struct jvm_walk *walk)
{
    const struct rs_jvm *layout = &walk->layout;
    struct run_frame *frame = &walk->frame;
    __u64 start = walk->blob.start;
    if (frame->pc != jvm_place(walk, layout->deoptimiser, start) &&
        frame->pc != jvm_place(walk, layout->mh_deoptimiser, start))
        return true;
    walk->key = 0;
    frame->interrupted = false;
    return stepper_read_stack(&walk->walker, &frame->pc, sizeof(frame->pc),
                              frame->sp + jvm_field(walk, layout->original_pc)) &&
           frame->pc - start <= walk->blob.size;
}

/* A heap's map has a byte for each segment: how far to go back towards the start of its block. */
WALKER_INLINE bool jvm_find_blob(struct jvm_walk *walk)
{
    const struct rs_jvm *layout = &walk->layout;
    __u64 shift = layout->segment_shift & 63;
    __u64 offset = walk->segment << shift;
    __u64 heap = walker_at_most((offset >= layout->heaps[1]) + (offset >= layout->heaps[2]),
                                RS_JVM_HEAPS - 1);
    __u64 segment = (offset - layout->heaps[heap]) >> shift;
    if (!walker_load(&walk->walker, layout->segment_maps[heap] + segment, 1))
        return jvm_fail(walk);
    __u64 back = (__u8)walker_field(&walk->walker, 0);
    if (back == JVM_FREE_SEGMENT || back > segment || walk->hops++ == JVM_MAX_HOPS)
        return jvm_fail(walk);
    walk->segment -= back;
    if (back)
        return false;
    walk->follows_call = jvm_call_target(walk, walk->frame.pc) != 0;
    if (!jvm_load_blob(walk, layout->code.start + offset + layout->block_size))
        return jvm_fail(walk);
    walk->found = walk->low = walk->high = 0;
    if (walk->blob.kind != JVM_COMPILED)
        return jvm_next(walk, JVM_FIND_SCOPE);
    walk->high =
        (jvm_field(walk, layout->pcs_end) - jvm_field(walk, layout->pcs)) / JVM_PC_DESC_SIZE;
    return jvm_next(walk, jvm_restore_pc(walk) ? JVM_FIND_SCOPE : JVM_GUESS);
}
WALKER_STEP(jvm, jvm_find_blob)

/*
 * A PcDesc has an offset in the code, and the offset of the scope of the instructions that end
 * there. The first at or after the pc is wanted. Native methods have none.
 */
WALKER_INLINE bool jvm_find_scope(struct jvm_walk *walk)
{
    const struct rs_jvm *layout = &walk->layout;
    const struct run_frame *frame = &walk->frame;
    __u64 start = walk->blob.start;
    __u64 pcs = jvm_place(walk, layout->debug_data, start) + jvm_field(walk, layout->pcs);
    __s32 wanted =
        (__s32)(frame->pc + frame->interrupted - jvm_place(walk, layout->code_begin, start));
    if (walk->low < walk->high) {
        for (int i = 0; i < JVM_HALVINGS_A_STEP && walk->low < walk->high; i++) {
            __u32 middle = walk->low + (walk->high - walk->low) / 2;
            __u64 *entry = &walk->scope;
            if (!walker_read(&walk->walker, entry, sizeof(*entry),
                             pcs + (__u64)middle * JVM_PC_DESC_SIZE))
                return jvm_fail(walk);
            if ((__s32)*entry < wanted) {
                walk->low = middle + 1;
            } else {
                walk->high = middle;
                walk->found = *entry;
            }
        }
        return false;
    }
    bool is_exact =
        (__s32)walk->found == wanted ||
        (walk->follows_call && jvm_field(walk, layout->pcs_end) == jvm_field(walk, layout->pcs));
    walk->scope = frame->pc + frame->interrupted <= walk->blob.built_at ? 0 : walk->found >> 32;
    if (walk->key && walk->scope >> JVM_MEMO_SCOPE_BITS == 0)
        walker_remember(&walk->walker, walk->key,
                        (start - layout->code.start) / 8 | walk->scope << JVM_MEMO_BLOB_BITS |
                            is_exact * JVM_MEMO_EXACT |
                            jvm_field(walk, layout->compile_id) << JVM_MEMO_ID_SHIFT);
    return jvm_take_site(walk, is_exact);
}
WALKER_STEP(jvm, jvm_find_scope)

/* Apart from the call stub, those that call Java or that libjvm calls are known by name. */
WALKER_INLINE bool jvm_read_stub(struct jvm_walk *walk)
{
    struct walker *walker = &walk->walker;
    __u64 name = jvm_field(walk, walk->layout.name);
    bool is_named = walker_load(walker, name, JVM_NAME_DETAIL + 8);
    __u64 start = walker_field(walker, 0);
    bool calls_java = !walk->is_first && !walk->calls_stub;
    if (start == JVM_NAME_UPCALL || start == JVM_NAME_UPCALL_TYPE)
        walk->blob.kind = JVM_UPCALL;
    else if (calls_java && walker_field(walker, JVM_NAME_DETAIL) == JVM_NAME_CONTINUATION)
        walk->blob.kind = JVM_BARRIER;
    else if (calls_java)
        return is_named ? jvm_fail(walk) : jvm_stop(walk, RS_STOP_COMPLEX_RULE);
    else if (walk->calls_other)
        return jvm_fail(walk);
    else if (start == JVM_NAME_FLUSH || start == JVM_NAME_VERSION)
        walk->blob.kind = JVM_OWN_STUB;
    else if (start == JVM_NAME_ACCESSOR)
        walk->blob.kind = JVM_ACCESSOR;
    walk->blob.passes_on = start == JVM_NAME_VTABLE || start == JVM_NAME_ADAPTERS;
    walk->site = jvm_site_id(hash_mix(hash_mix(walker->image, name), start));
    if (walker_needs_note(walker, walk->site)) {
        jvm_begin_note(walk, RS_JVM_NOTE_STUB, walk->site);
        walker_note_part(walker, name, RS_JVM_STUB_NAME_SIZE);
        walker_send_note(walker, walk->site);
    }
    return jvm_next(walk, JVM_LEAVE);
}
WALKER_STEP(jvm, jvm_read_stub)
