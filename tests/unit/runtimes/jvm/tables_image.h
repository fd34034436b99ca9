/*
 * The tables in which HotSpot describes its structs, built in played memory in the manner of three
 * versions. The offsets are made up, and differ between them.
 */
#pragma once

#include <string.h>

#include "base/array.h"
#include "runtimes/jvm/tables.h"
#include "support/played_runtime.h"

enum build {
    JAVA_8,
    JAVA_17,
    JAVA_25,
    BUILDS
};

#define ON_8 (1 << JAVA_8)
#define ON_17 (1 << JAVA_17)
#define ON_25 (1 << JAVA_25)
#define STATIC "static"

static const struct {
    const char *name;
    size_t size;
} BASIC_TYPES[] = {{"bool", 1}, {"u2", 2}, {"int", 4}, {"address", 8}, {"size_t", 8}};

static const struct {
    const char *whole; /* the struct that it lies in, or STATIC */
    const char *owner;
    const char *name;
    const char *type;
    unsigned builds; /* 0 for all */
} MEMBERS[] = {
    {STATIC, "Abstract_VM_Version", "_vm_major_version", "int", 0},
    {STATIC, "AbstractInterpreter", "_code", "StubQueue*", 0},
    {STATIC, "CodeCache", "_heap", "CodeHeap*", ON_8},
    {STATIC, "CodeCache", "_heaps", "GrowableArray<CodeHeap*>*", ON_17 | ON_25},
    {STATIC, "StubRoutines", "_call_stub_return_address", "address", 0},
    {STATIC, "Universe", "_collectedHeap", "CollectedHeap*", 0},
    {"CollectedHeap", "CollectedHeap", "_total_collections", "int", 0},
    {"StubQueue", "StubQueue", "_stub_buffer", "address", 0},
    {"StubQueue", "StubQueue", "_buffer_limit", "int", 0},
    {"GrowableArray", "GrowableArrayBase", "_len", "int", 0},
    {"GrowableArray", "GrowableArray<int>", "_data", "int*", 0},
    {"VirtualSpace", "VirtualSpace", "_low_boundary", "char*", 0},
    {"VirtualSpace", "VirtualSpace", "_high_boundary", "char*", 0},
    {"CodeHeap", "CodeHeap", "_memory", "VirtualSpace", 0},
    {"CodeHeap", "CodeHeap", "_segmap", "VirtualSpace", 0},
    {"CodeHeap", "CodeHeap", "_log2_segment_size", "int", 0},
    {"HeapBlock", "HeapBlock::Header", "_length", "size_t", 0},
    {"HeapBlock", "HeapBlock::Header", "_used", "bool", 0},
    {"PcDesc", "PcDesc", "_pc_offset", "int", 0},
    {"PcDesc", "PcDesc", "_scope_decode_offset", "int", 0},
    {"PcDesc", "PcDesc", "_flags", "size_t", 0},
    {"nmethod", "CodeBlob", "_name", "const char*", 0},
    {"nmethod", "CodeBlob", "_size", "int", 0},
    {"nmethod", "CodeBlob", "_header_size", "int", ON_8 | ON_17},
    {"nmethod", "CodeBlob", "_header_size", "u2", ON_25},
    {"nmethod", "CodeBlob", "_frame_size", "int", 0},
    {"nmethod", "CodeBlob", "_frame_complete_offset", "int", 0},
    {"nmethod", "CodeBlob", "_code_begin", "address", ON_17},
    {"nmethod", "CodeBlob", "_code_offset", "int", ON_8 | ON_25},
    {"nmethod", "CodeBlob", "_mutable_data", "address", ON_25},
    {"nmethod", "CodeBlob", "_relocation_size", "int", ON_25},
    {"nmethod", "nmethod", "_method", "Method*", ON_8 | ON_25},
    {"nmethod", "CompiledMethod", "_method", "Method*", ON_17},
    {"nmethod", "nmethod", "_compile_id", "int", 0},
    {"nmethod", "nmethod", "_deoptimize_offset", "int", ON_8},
    {"nmethod", "nmethod", "_deoptimize_mh_offset", "int", ON_8},
    {"nmethod", "CompiledMethod", "_deopt_handler_begin", "address", ON_17},
    {"nmethod", "CompiledMethod", "_deopt_mh_handler_begin", "address", ON_17},
    {"nmethod", "nmethod", "_deopt_handler_offset", "int", ON_25},
    {"nmethod", "nmethod", "_deopt_mh_handler_offset", "int", ON_25},
    {"nmethod", "nmethod", "_orig_pc_offset", "int", 0},
    {"nmethod", "nmethod", "_immutable_data", "address", ON_25},
    {"nmethod", "nmethod", "_scopes_pcs_offset", "int", 0},
    {"nmethod", "nmethod", "_dependencies_offset", "int", ON_8 | ON_17},
    {"nmethod", "nmethod", "_scopes_data_offset", "int", ON_8 | ON_25},
    {"nmethod", "CompiledMethod", "_scopes_data_begin", "address", ON_17},
    {"nmethod", "nmethod", "_metadata_offset", "int", ON_8 | ON_17},
    {"Symbol", "Symbol", "_length", "u2", ON_8},
    {"Symbol", "Symbol", "_refcount", "u2", ON_8},
    {"Symbol", "Symbol", "_identity_hash", "int", ON_8},
    {"Symbol", "Symbol", "_hash_and_refcount", "int", ON_17 | ON_25},
    {"Symbol", "Symbol", "_length", "u2", ON_17 | ON_25},
    {"Symbol", "Symbol", "_body", "bool", 0},
    {"Klass", "Klass", "_name", "Symbol*", 0},
    {"Klass", "InstanceKlass", "_source_file_name_index", "u2", ON_8},
    {"Method", "Method", "_constMethod", "ConstMethod*", 0},
    {"ConstMethod", "ConstMethod", "_constants", "ConstantPool*", 0},
    {"ConstMethod", "ConstMethod", "_constMethod_size", "int", 0},
    {"ConstMethod", "ConstMethod", "_flags", "u2", ON_8 | ON_17},
    {"ConstMethod", "ConstMethod", "_flags._flags", "int", ON_25},
    {"ConstMethod", "ConstMethod", "_code_size", "u2", 0},
    {"ConstMethod", "ConstMethod", "_name_index", "u2", 0},
    {"ConstantPool", "ConstantPool", "_source_file_name_index", "u2", ON_17 | ON_25},
    {"ConstantPool", "ConstantPool", "_pool_holder", "Klass*", 0},
    {"ConstantPool", "ConstantPool", "_length", "int", 0},
};

enum {
    FIELD_OWNER,
    FIELD_NAME,
    FIELD_TYPE,
    FIELD_OFFSET,
    FIELD_ADDRESS,
    FIELD_WORDS
};

static struct built_tables {
    enum build build;
    struct jvm_facts facts;
    /* For each of MEMBERS: its offset or address, its size or 0, and its entry in the table. */
    uint64_t places[COUNT_OF(MEMBERS)];
    size_t sizes[COUNT_OF(MEMBERS)];
    uint64_t entries[COUNT_OF(MEMBERS)];
} tables;

/* Of the members that have been placed. */
static inline size_t end_of(const char *whole)
{
    size_t end = 0;
    for (size_t i = 0; i < COUNT_OF(MEMBERS); i++)
        if (tables.sizes[i] && strcmp(MEMBERS[i].whole, whole) == 0)
            end = tables.places[i] + tables.sizes[i];
    return end;
}

static inline size_t size_of(const char *type)
{
    for (size_t i = 0; i < COUNT_OF(BASIC_TYPES); i++)
        if (strcmp(BASIC_TYPES[i].name, type) == 0)
            return BASIC_TYPES[i].size;
    return strchr(type, '*') ? 8 : (end_of(type) + 7) & -8ul;
}

/* The index in MEMBERS, or -1 if this build has no such member. */
static inline int member_of(const char *whole, const char *name)
{
    for (size_t i = 0; i < COUNT_OF(MEMBERS); i++)
        if (tables.sizes[i] && !strcmp(MEMBERS[i].name, name) && !strcmp(MEMBERS[i].whole, whole))
            return (int)i;
    return -1;
}

static inline uint64_t offset_of(const char *whole, const char *name)
{
    int member = member_of(whole, name);
    return member < 0 ? 0 : tables.places[member];
}

/* Does nothing if this build has no such member. `base` is 0 for a static one. */
static inline void set(uint64_t base, const char *whole, const char *name, uint64_t value)
{
    int member = member_of(whole, name);
    if (member >= 0)
        played_store(base + tables.places[member], value, tables.sizes[member]);
}

static inline uint64_t new_word(uint64_t value)
{
    uint64_t address = played_allocate(8);
    played_store(address, value, 8);
    return address;
}

static inline void build_field(size_t member, uint64_t entry)
{
    bool is_static = strcmp(MEMBERS[member].whole, STATIC) == 0;
    size_t size = size_of(MEMBERS[member].type);
    tables.places[member] =
        is_static ? new_word(0) : (end_of(MEMBERS[member].whole) + size - 1) / size * size;
    tables.sizes[member] = size;
    tables.entries[member] = entry;
    uint64_t *words = played_at(entry);
    words[FIELD_OWNER] = played_text(MEMBERS[member].owner);
    words[FIELD_NAME] = played_text(MEMBERS[member].name);
    words[FIELD_TYPE] = played_text(MEMBERS[member].type);
    words[is_static ? FIELD_ADDRESS : FIELD_OFFSET] = tables.places[member];
}

static inline uint64_t build_types(void)
{
    static const char *const types[] = {"bool",    "u2",          "int",
                                        "size_t",  "HeapBlock",   "PcDesc",
                                        "nmethod", "ConstMethod", "ConstantPool"};
    uint64_t table = played_allocate((COUNT_OF(types) + 1) * 16);
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        played_store(table + i * 16, played_text(types[i]), 8);
        played_store(table + i * 16 + 8, size_of(types[i]), 8);
    }
    return table;
}

/* Starts the played memory afresh. */
static inline void build_tables(enum build build)
{
    played_reset();
    tables = (struct built_tables){.build = build};
    uint64_t fields = played_allocate((COUNT_OF(MEMBERS) + 1) * FIELD_WORDS * 8);
    for (size_t i = 0, count = 0; i < COUNT_OF(MEMBERS); i++)
        if (!MEMBERS[i].builds || MEMBERS[i].builds >> build & 1)
            build_field(i, fields + count++ * FIELD_WORDS * 8);
    const uint64_t variables[JVM_EXPORTS] = {
        [JVM_FIELDS] = fields,
        [JVM_FIELD_STRIDE] = FIELD_WORDS * 8ul,
        [JVM_FIELD_OWNER] = FIELD_OWNER * 8ul,
        [JVM_FIELD_NAME] = FIELD_NAME * 8ul,
        [JVM_FIELD_TYPE] = FIELD_TYPE * 8ul,
        [JVM_FIELD_OFFSET] = FIELD_OFFSET * 8ul,
        [JVM_FIELD_ADDRESS] = FIELD_ADDRESS * 8ul,
        [JVM_TYPES] = build_types(),
        [JVM_TYPE_STRIDE] = 16,
        [JVM_TYPE_SIZE] = 8,
    };
    /* The library is played as starting at PLAYED_BASE. */
    for (size_t i = 0; i < JVM_EXPORTS; i++)
        tables.facts.exports[i] = new_word(variables[i]) - PLAYED_BASE;
    set(0, STATIC, "_vm_major_version", build == JAVA_17 ? 17 : 25);
}
