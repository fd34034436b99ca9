#include "analysis/names.h"

#include <string.h>
#include <xxhash.h>

size_t names_intern(struct buffer *text, struct map *index, const char *name)
{
    if (text->size == 0)
        buffer_put(text, "", 1);
    if (!*name)
        return 0;
    size_t size = strlen(name) + 1;
    uint64_t key = names_hash(name, size);
    uint64_t offset = map_get(index, key);
    if (offset)
        return offset;
    offset = text->size;
    buffer_put(text, name, size);
    if (text->failed || map_put(index, key, offset)) {
        text->failed = true;
        return 0;
    }
    return offset;
}

uint64_t names_hash(const void *data, size_t size)
{
    return XXH3_64bits(data, size);
}

const char *names_path_end(const char *path, size_t parts)
{
    const char *start = path + strlen(path);
    for (; parts && start > path; start--)
        parts -= start[-1] == '/';
    return parts || !*start ? start : start + 1;
}
