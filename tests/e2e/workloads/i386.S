/* A 32-bit program that needs no 32-bit C library. */
    .text
    .globl _start
    .type _start, @function
_start:
    mov $1000000000, %ecx
1:  dec %ecx
    jnz 1b
    mov $1, %eax /* exit */
    xor %ebx, %ebx
    int $0x80
    .size _start, . - _start

    .section .note.GNU-stack, "", @progbits
