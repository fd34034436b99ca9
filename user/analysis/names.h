/* Texts kept once each, and known by offset. Offset 0 is "". One thread at a time. */
#pragma once

#include "base/array.h"
#include "base/buffer.h"
#include "base/map.h"

/* The kernel keeps this many bytes of a thread's name. */
#define NAMES_THREAD_LENGTH 15

/*
 * Returns the offset of `name` in `text`, where it is added if `index` does not know it. Both start
 * zeroed. A failure sets `text->failed`. `name` must not point into `text`.
 */
size_t names_intern(struct buffer *text, struct map *index, const char *name);

/* The last `parts` parts of a path, or all of it. */
const char *names_path_end(const char *path, size_t parts);

/* A key for a struct that has no padding. */
uint64_t names_hash(const void *data, size_t size);

/* A key of its own for each pair. A map folds a key's halves together, so they are mixed first. */
static inline uint64_t names_pair(uint32_t first, uint32_t second)
{
    return ((uint64_t)first << 32 | second) * 0xd6e8feb86659fd93ull;
}

/*
 * Evaluates to the index for `key` in `array`, to which the last argument is added if the key is
 * new. After a failure it is 0, and `failed` is set.
 */
#define INTERN(failed, map, key, array, ...)                  \
    ({                                                        \
        uint64_t found_ = map_get(map, key);                  \
        if (!found_ && array_push(array, __VA_ARGS__) == 0 && \
            map_put(map, key, (array)->count) == 0)           \
            found_ = (array)->count;                          \
        (failed) |= !found_;                                  \
        (uint32_t)(found_ ? found_ - 1 : 0);                  \
    })

/* Adds zeroes to an array of numbers until it has `wanted` items. Evaluates to 0 or -ENOMEM. */
#define ZERO_EXTEND(array, wanted)                          \
    ({                                                      \
        int extended_ = 0;                                  \
        while (extended_ == 0 && (array)->count < (wanted)) \
            extended_ = array_push(array, 0);               \
        extended_;                                          \
    })
