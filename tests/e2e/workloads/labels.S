/* Functions that spend their time behind labels. No symbol has a type or a size. */
#define TURNS $200000

    .text
    .globl as_nasm
as_nasm:
    push %rbx
    mov TURNS, %ebx
as_nasm.loop:
    dec %ebx
    jnz as_nasm.loop
    mov TURNS, %ebx
"..@7.again":
    dec %ebx
    jnz "..@7.again"
    pop %rbx
    ret

    .section .note.GNU-stack, "", @progbits
