/*
 * CRuby's walk and the naming of its frames, on a thread that the input damages; and YJIT's code.
 */
#include "fuzz.h"
#include "runtimes/ruby/image.h"
#include "runtimes/ruby/yjit.h"

static bool read_input(void *context, uint64_t address, void *bytes, size_t size)
{
    struct cursor in = *(const struct cursor *)context;
    cursor_take(&in, address);
    const uint8_t *at = cursor_take(&in, size);
    if (at)
        memcpy(bytes, at, size);
    return at != NULL;
}

void fuzz_one(struct cursor in)
{
    struct cfi_row row;
    if (yjit_find_row(&(struct flow_code){.context = &in, .read = read_input}, 0, true, &row))
        require(row.cfa.offset > 0 && row.end <= cursor_left(&in));
    image_build_mixed(cursor_byte(&in) % COUNT_OF(image_versions));
    played_memory.failing = cursor_byte(&in);
    played_damage(in);
    require(image_walk().frames <= RS_MAX_USER_FRAMES);
}
