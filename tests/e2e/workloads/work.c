/* Builds differ in LEAF and LOCALS, so that one build's names or unwind rows are wrong for another.
 */
#include "workload.h"

#ifndef LOCALS
#define LOCALS 16
#endif

#ifdef DISTANT
char gap[16 << 20];
__attribute__((section(".distant")))
#endif
static FRAME void
LEAF(int ms)
{
    burn(ms);
}

FRAME void work(int ms)
{
    char locals[LOCALS];
    keep(locals);
    LEAF(ms);
}
