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

    .globl as_gas
as_gas:
    push %rbx
    call local_helper
    mov TURNS, %ebx
    jmp check
again:
    dec %ebx
check:
    test %ebx, %ebx
    jnz again
    pop %rbx
    ret

local_helper:
    mov TURNS, %ecx
count_down:
    dec %ecx
    jnz count_down
    ret

    .section .note.GNU-stack, "", @progbits
