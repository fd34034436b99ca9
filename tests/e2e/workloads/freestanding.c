/* Needs no relocation, so it runs wherever its file is mapped. */
#ifndef LOCALS
#define LOCALS 200
#endif

void LEAF(long turns)
{
    volatile char locals[LOCALS] __attribute__((unused));
    while (turns--)
        locals[0] = (char)turns;
}
