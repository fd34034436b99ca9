/* Growable arrays of any type. Zeroed is empty. Growing moves the items. Not thread-safe. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include "base/numbers.h"

#define COUNT_OF(fixed_array) (sizeof(fixed_array) / sizeof((fixed_array)[0]))

#define ARRAY(type)              \
    struct {                     \
        __typeof__(type) *items; \
        size_t count;            \
        size_t capacity;         \
    }

#define array_item_size(array) sizeof(__typeof__(*(array)->items))

/* Makes room for `extra` more items. Evaluates to 0 or -ENOMEM, as do push and insert. */
#define array_reserve(array, extra)                                                  \
    ((array)->capacity - (array)->count >= (size_t)(extra)                           \
         ? 0                                                                         \
         : array_grow(&(array)->items, &(array)->capacity, (array)->count + (extra), \
                      array_item_size(array)))

#define array_push(array, ...)                              \
    ({                                                      \
        int pushed_ = array_reserve(array, 1);              \
        if (pushed_ == 0) {                                 \
            (array)->items[(array)->count] = (__VA_ARGS__); \
            (array)->count += 1;                            \
        }                                                   \
        pushed_;                                            \
    })

#define array_for_each(item, array)                            \
    for (__typeof__ (&*(array)->items)(item) = (array)->items; \
         (item) && (item) < (array)->items + (array)->count; (item)++)

#define array_sort(array, compare)                                                           \
    ((array)->count ? qsort((array)->items, (array)->count, array_item_size(array), compare) \
                    : (void)0)

#define array_bytes(array) ((array)->capacity * array_item_size(array))

#define array_free(array) \
    (free((array)->items), (array)->items = NULL, (array)->count = (array)->capacity = 0)

/* In an array sorted by its `start` members: how many items start at or before `key`. */
#define array_rank(array, key)                               \
    ({                                                       \
        size_t low_ = 0;                                     \
        for (size_t high_ = (array)->count; low_ < high_;) { \
            size_t middle_ = low_ + (high_ - low_) / 2;      \
            if ((array)->items[middle_].start <= (key))      \
                low_ = middle_ + 1;                          \
            else                                             \
                high_ = middle_;                             \
        }                                                    \
        low_;                                                \
    })

/* For comparison functions. */
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

int array_grow(void *items_pointer, size_t *capacity, size_t needed, size_t item_size);
