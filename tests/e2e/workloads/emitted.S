/*
 * Machine code as data, for emitter.c to copy. Each function takes (turns, next, after_next), and
 * those that call do so as next(turns, after_next, NULL).
 */
.macro template name
    .p2align 8
    .globl \name
\name:
.endm

    .section .rodata
#ifdef __aarch64__
.macro count_down
1:  subs x0, x0, 1
    b.ne 1b
.endm

template leaf
    count_down
    ret

template frameless
    stp x19, x20, [sp, -48]!
    count_down
    ldp x19, x20, [sp], 48
    ret

/* It saves the link register, but leaves the frame pointer as its caller's. */
template frameless_caller
    sub sp, sp, 48
    str x30, [sp, 24]
    mov x3, x1
    mov x1, x2
    blr x3
    ldr x30, [sp, 24]
    add sp, sp, 48
    ret

template framed
    stp x29, x30, [sp, -32]!
    mov x29, sp
    count_down
    ldp x29, x30, [sp], 32
    ret
#else
.macro count_down
1:  dec %rdi
    jnz 1b
.endm

.macro call_next
    mov %rsi, %rax
    mov %rdx, %rsi
    xor %edx, %edx
    call *%rax
.endm

template leaf
    count_down
    ret

template frameless
    push %rbx
    sub $32, %rsp
    count_down
    add $32, %rsp
    pop %rbx
    ret

template frameless_caller
    push %rbx
    sub $32, %rsp
    call_next
    add $32, %rsp
    pop %rbx
    ret

template framed
    push %rbp
    mov %rsp, %rbp
    push %rbx
    sub $24, %rsp
    count_down
    add $24, %rsp
    pop %rbx
    pop %rbp
    ret

template framed_caller
    push %rbp
    mov %rsp, %rbp
    sub $48, %rsp
    call_next
    leave
    ret

/*
 * Two functions that differ only in the size of the frame. They fill it with `next`, which is to be
 * the decoy's return address: the smaller one's rule then gives the larger a whole, wrong stack.
 * Their loops are alike, and far from all that tells them apart.
 */
.macro littered words
    sub $8 * \words, %rsp
    mov $\words, %ecx
2:  mov %rsi, -8(%rsp, %rcx, 8)
    loop 2b
    .p2align 6, 0x90
    count_down
    .p2align 6, 0x90
    add $8 * \words, %rsp
    ret
.endm

template small_frame
    littered 1

template large_frame
    littered 5
#endif

template end_of_templates

#ifdef __x86_64__
    .text
    .type decoy, @function
decoy:
    .cfi_startproc
    push %rax
    .cfi_def_cfa_offset 16
    call *%rax
    pop %rax
    .cfi_def_cfa_offset 8
    ret
    .cfi_endproc
    .size decoy, . - decoy

    .data
    .p2align 3
    .globl stale_address
stale_address:
    .quad decoy + 3
#endif

    .section .note.GNU-stack, "", %progbits
