#include "unwind/stack_pages.h"

#include <stdlib.h>
#include <string.h>

#include "base/shares.h"

static void charge(struct stack_pages *pages)
{
    size_t count = pages->recent.count + pages->older.count;
    budget_adjust(pages->budget, &pages->charged,
                  count * RS_COPY_PAGE + map_bytes(&pages->recent) + map_bytes(&pages->older));
}

void stack_pages_age(struct stack_pages *pages)
{
    map_for_each(entry, &pages->older)
        free(entry->pointer);
    map_deinit(&pages->older);
    pages->older = pages->recent;
    pages->recent = (struct map){0};
    charge(pages);
}

void stack_pages_deinit(struct stack_pages *pages)
{
    while (pages->charged)
        stack_pages_age(pages);
}

const uint8_t *stack_pages_get(struct stack_pages *pages, uint64_t key)
{
    uint8_t *bytes = map_get_pointer(&pages->recent, key);
    if (bytes)
        return bytes;
    bytes = map_get_pointer(&pages->older, key);
    if (bytes && map_put_pointer(&pages->recent, key, bytes) == 0) {
        map_remove(&pages->older, key);
        charge(pages);
    }
    return bytes;
}

/* New pages age at half of the allowance, so that those still in use have time to show it. */
static void make_room(struct stack_pages *pages)
{
    size_t allowance = share_allowance(pages->budget, SHARE_STACK_PAGES, pages->charged);
    if (pages->recent.count * RS_COPY_PAGE >= allowance / 2)
        stack_pages_age(pages);
    while (pages->charged && pages->charged + RS_COPY_PAGE > allowance)
        stack_pages_age(pages);
}

void stack_pages_put(struct stack_pages *pages, const struct rs_stack_page *page)
{
    if (stack_pages_get(pages, page->key))
        return;
    make_room(pages);
    uint8_t *bytes = malloc(RS_COPY_PAGE);
    if (!bytes || map_put_pointer(&pages->recent, page->key, bytes)) {
        free(bytes);
        return;
    }
    memcpy(bytes, page->words, RS_COPY_PAGE);
    charge(pages);
}
