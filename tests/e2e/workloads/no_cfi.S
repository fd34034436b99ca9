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

/* These two have unwind data that tells of no frame, and a zero where it puts the return address. */
function hollow
    .cfi_startproc
    sub $24, %rsp
    movq $0, (%rsp)
    count_down
    add $24, %rsp
    ret
    .cfi_endproc
    .size hollow, . - hollow

function hollow_aligned
    .cfi_startproc
    lea (%rsp), %r10
    sub $264, %rsp
    and $-16, %rsp
    movq $0, (%rsp)
    count_down
    lea (%r10), %rsp
    ret
    .cfi_endproc
    .size hollow_aligned, . - hollow_aligned

function bystander
    .cfi_startproc
    call frameless
after_call:
    ret
    .cfi_endproc
    .size bystander, . - bystander

    .section .note.GNU-stack, "", @progbits
