/* The function that the JITs here generate: it makes a frame, and calls its second argument. */
#pragma once

#ifdef __aarch64__
/* The frame record is at the bottom, so it does not tell where the caller's frame begins. */
static const unsigned code[] = {
    0xa9bd7bfd, /* stp x29, x30, [sp, #-48]! */
    0x910003fd, /* mov x29, sp */
    0xd63f0020, /* blr x1 */
    0xa8c37bfd, /* ldp x29, x30, [sp], #48 */
    0xd65f03c0, /* ret */
};
#else
static const unsigned char code[] = {
    0x55,             /* push %rbp */
    0x48, 0x89, 0xe5, /* mov %rsp, %rbp */
    0xff, 0xd6,       /* call *%rsi */
    0x5d,             /* pop %rbp */
    0xc3,             /* ret */
};
#endif
