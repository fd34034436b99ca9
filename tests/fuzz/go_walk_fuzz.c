/* Go's threads, goroutines and labels, in a process that the input damages. */
#include "fuzz.h"

#include "runtimes/go/process.h"

void fuzz_one(struct cursor in)
{
    static struct buffer text;
    process_build(cursor_byte(&in) % 2);
    played_memory.failing = cursor_byte(&in);
    played_damage(in);
    process_read_thread(&text);
    process_list(&text, 1 << 14);
}
