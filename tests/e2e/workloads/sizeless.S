/* A symbol with no size, to be linked just before code that has no symbol at all. */
    .text
    .globl marker
    .type marker, @function
marker:
    ret

    .section .note.GNU-stack, "", @progbits
