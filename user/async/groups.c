#include "async/groups.h"

#include <errno.h>
#include <string.h>

#include "abi/async.h"

static unsigned find(const char *name, size_t size)
{
    /* In the order of their bits. */
    static const char *const names[] = {"tasks", "frames", "labels", NULL};
    for (unsigned bit = 0; names[bit]; bit++)
        if (strlen(names[bit]) == size && memcmp(names[bit], name, size) == 0)
            return 1u << bit;
    return 0;
}

int async_groups_parse(const char *list, unsigned *groups)
{
    unsigned found = RS_ASYNC_TASKS;
    do {
        size_t size = strcspn(list, ",");
        unsigned group = find(list, size);
        if (!group)
            return -EINVAL;
        found |= group;
        list += size;
    } while (*list++);
    *groups = found;
    return 0;
}

const char *async_groups_text(unsigned groups)
{
    if (groups & RS_ASYNC_FUNCTIONS)
        return groups & RS_ASYNC_LABELS ? "tasks,frames,labels" : "tasks,frames";
    return groups & RS_ASYNC_LABELS ? "tasks,labels" : "tasks";
}
