/*
 * Reads CPython's objects in a process that runs on, so any result may be stale or garbage. It
 * reads on the caller's thread, and belongs where waiting is allowed. One thread at a time.
 */
#pragma once

#include "abi/runtimes/python/layout.h"
#include "base/array.h"
#include "base/buffer.h"
#include "base/map.h"

#include <sys/types.h>

/* The owner sets `tid` and `shapes`, and zeroes the rest. */
struct python_memory {
    pid_t tid;
    struct rs_python_shapes shapes;
    size_t failures;  /* reads that failed, and containers that made no sense */
    struct map types; /* by address */
};

struct python_type {
    uint64_t address;
    uint64_t base;
    uint64_t size; /* of its objects */
    uint64_t flags;
    int64_t dict_offset;
    char name[64];
};

struct python_objects {
    ARRAY(uint64_t) addresses;
};

#define PYTHON_IS_INT (1ull << 24)
#define PYTHON_IS_STR (1ull << 28)
#define PYTHON_IS_DICT (1ull << 29)
#define PYTHON_MAX_ITEMS (1u << 20)

void python_memory_deinit(struct python_memory *memory);
void python_objects_deinit(struct python_objects *objects);

/* A little-endian number of 1 to 8 bytes; 0 if it cannot be read. */
uint64_t python_number(struct python_memory *memory, uint64_t address, size_t size);
uint64_t python_word(struct python_memory *memory, uint64_t address);

/* It lasts as long as `memory`, and is zeroed if it cannot be read. */
const struct python_type *python_type_of(struct python_memory *memory, uint64_t object);
/* The type itself or the ancestor that has this name, or NULL. */
const struct python_type *python_find_base(struct python_memory *memory,
                                           const struct python_type *type, const char *name);

/* Adds a string as UTF-8, and nothing for any other object. */
void python_read_text(struct python_memory *memory, uint64_t text, struct buffer *out);
/* `ascii` is short. */
bool python_text_is(struct python_memory *memory, uint64_t text, const char *ascii);

/* These give 0 if there is none. */
uint64_t python_dict_get(struct python_memory *memory, uint64_t dict, const char *key);
/* Of an instance of a class, or of a module. It does not look at the class. */
uint64_t python_attribute(struct python_memory *memory, uint64_t object, const char *name);

/* Adds what a weakref.WeakSet refers to. A dead reference gives None. */
void python_read_weak_set(struct python_memory *memory, uint64_t set, struct python_objects *out);
