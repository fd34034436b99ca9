/* Needs no relocation, so it runs wherever its file is mapped. */
void LEAF(long turns)
{
    volatile char locals[LOCALS];
    while (turns--)
        locals[0] = locals[1];
}
