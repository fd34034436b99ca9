#include "base/array.h"

#include <string.h>

#include "base/shortage.h"

int array_grow(void *items_pointer, size_t *capacity, size_t needed, size_t item_size)
{
    size_t wanted = MAX(needed, *capacity + *capacity / 2 + 8);
    void *items;
    memcpy(&items, items_pointer, sizeof(items));
    items = reallocarray(items, wanted, item_size);
    if (!items)
        return shortage_note();
    memcpy(items_pointer, &items, sizeof(items));
    *capacity = wanted;
    return 0;
}
