/* Gives back the spare room of a container that has stopped growing. No state. */
#pragma once

#include <string.h>

#include "base/array.h"
#include "base/buffer.h"

/* The allocation stays as it is if a smaller one is refused. */
static inline void trim_items(void *items_pointer, size_t *capacity, size_t count, size_t item_size)
{
    void *items;
    memcpy(&items, items_pointer, sizeof(items));
    if (count + 1 >= *capacity)
        return;
    items = reallocarray(items, count + 1, item_size);
    if (!items)
        return;
    memcpy(items_pointer, &items, sizeof(items));
    *capacity = count + 1;
}

#define array_trim(array) \
    trim_items(&(array)->items, &(array)->capacity, (array)->count, array_item_size(array))

static inline void buffer_trim(struct buffer *buffer)
{
    trim_items(&buffer->data, &buffer->capacity, buffer->size, 1);
}
