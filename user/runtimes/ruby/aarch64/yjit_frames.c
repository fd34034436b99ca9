/* On arm64 YJIT keeps a frame pointer, and needs no help. */
#include "runtimes/ruby/yjit.h"

bool yjit_starts_with(struct cursor code)
{
    (void)code;
    return false;
}

bool yjit_find_row(const struct flow_code *code, uint64_t pc, bool interrupted, struct cfi_row *row)
{
    (void)code, (void)pc, (void)interrupted, (void)row;
    return false;
}
