/* The C side of runtimes/cgo.go. */
#include "workload.h"

#ifdef __aarch64__
#define FRAME_POINTER "x29"
#else
#define FRAME_POINTER "rbp"
#endif

int callback(void);

/* These move the place of Go's own thread-local variable, on either architecture. */
__thread char zeroed[1000];
__thread char filled[1000] = "filled";

static FRAME void c_crunch(void)
{
    for (int turn = 0; turn < 10000000; turn++)
        __asm__ volatile("" : : : FRAME_POINTER);
}

FRAME void c_work(void)
{
    c_crunch();
    keep(NULL);
}

FRAME void c_relay(void)
{
    while (callback())
        continue;
}

FRAME void c_nap(void)
{
    for (;;)
        pause();
}
