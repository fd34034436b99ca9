/* arm64 functions with no unwind data. Each counts its argument down. */
.macro function name
    .globl \name
    .type \name, %function
\name:
.endm

.macro count_down
1:  subs x0, x0, #1
    b.ne 1b
.endm

    .text
function frameless
    count_down
    ret
    .size frameless, . - frameless

/* It has other uses for both the frame pointer and the link register. */
function pushes
    paciasp
    sub sp, sp, #4096
    stp x19, x30, [sp, #-48]!
    str x29, [sp, #24]
    mov x29, x0
    adr x30, after_call
    count_down
    ldr x29, [sp, #24]
    ldp x19, x30, [sp], #48
    add sp, sp, #4096
    autiasp
    ret
    .size pushes, . - pushes

function framed
    stp x29, x30, [sp, #-64]!
    mov x29, sp
    sub x1, sp, #72
    and sp, x1, #-32
    bl 2f
    count_down
    mov sp, x29
    ldp x29, x30, [sp], #64
2:  ret
    .size framed, . - framed

function bystander
    .cfi_startproc
    bl frameless
after_call:
    ret
    .cfi_endproc
    .size bystander, . - bystander

/* It shows no way to a return, and has no frame. */
function jumps
    count_down
    mov x1, x30
    br x1
    .size jumps, . - jumps

    .section .note.GNU-stack, "", %progbits
