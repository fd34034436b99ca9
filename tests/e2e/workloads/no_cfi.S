/* Functions with no unwind data. Each counts its argument down. */
.macro function name
    .globl \name
    .type \name, @function
\name:
.endm

.macro count_down
1:  dec %rdi
    jnz 1b
.endm

    .text
function frameless
    count_down
    ret
    .size frameless, . - frameless

function pushes
    push %rbx
    push %rbp
    push %r12
    sub $32, %rsp
    mov %rdi, %rbp
    count_down
    add $32, %rsp
    pop %r12
    pop %rbp
    pop %rbx
    ret
    .size pushes, . - pushes

function framed
    push %rbp
    mov %rsp, %rbp
    sub $72, %rsp
    and $-32, %rsp
    count_down
    leave
    ret
    .size framed, . - framed

/* The top of its stack holds a true return address, of a call that is long over. */
function stale
    jmp 2f
2:  lea after_call(%rip), %rax
    push %rax
    count_down
    pop %rax
    ret
    .size stale, . - stale

function bystander
    .cfi_startproc
    call frameless
after_call:
    ret
    .cfi_endproc
    .size bystander, . - bystander

    .section .note.GNU-stack, "", @progbits
