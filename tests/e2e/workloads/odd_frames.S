/*
 * Functions with no true unwind data, whose frames no prologue describes. Each counts its argument
 * down. Each also has a decoy: a function that calls it but never runs, so that an address after
 * that call passes every check of a return address.
 */
.macro function name
    .type decoy_of_\name, @function
decoy_of_\name:
    .cfi_startproc
    call \name
.Lstale_\name:
    ret
    .cfi_endproc
    .size decoy_of_\name, . - decoy_of_\name

    .p2align 4
    .globl \name
    .type \name, @function
\name:
.endm

.macro end name
    .size \name, . - \name
.endm

.macro count_down
1:  dec %rdi
    jnz 1b
.endm

/* Fills the top of the stack with the decoy's return address. */
.macro litter name, words
    lea .Lstale_\name(%rip), %rcx
    .set .Lword, 0
    .rept \words
    mov %rcx, 8 * .Lword(%rsp)
    .set .Lword, .Lword + 1
    .endr
.endm

    .text
function late_pushes
    test %rdi, %rdi
    jle 2f
    lea 1(%rdi), %rax
    push %rbx
    mov %rax, %rbx
    pxor %xmm0, %xmm0
    push %rbp
    lea (%rbx, %rbx, 2), %rbp
    push %r12
    xor %r12d, %r12d
    lea -24(%rsp), %rsp
    count_down
    lea 24(%rsp), %rsp
    pop %r12
    pop %rbp
    pop %rbx
2:  ret
end late_pushes

/* OpenBLAS's way. */
function kept_in_register
    sub $16, %rsp
    mov %rbx, (%rsp)
    mov %rbp, 8(%rsp)
    mov %rsp, %rbx
    sub $1152, %rsp
    and $-1024, %rsp
    mov %rdi, %rbp
    litter kept_in_register, 4
    count_down
    mov %rbx, %rsp
    mov (%rsp), %rbx
    mov 8(%rsp), %rbp
    add $16, %rsp
    ret
end kept_in_register

/* OpenSSL's way. */
function kept_in_slot
    mov %rsp, %rax
    push %rbx
    push %rbp
    sub $200, %rsp
    and $-64, %rsp
    mov %rax, 40(%rsp)
    xor %eax, %eax
    mov %rdi, %rbp
    litter kept_in_slot, 4
    count_down
    mov 40(%rsp), %rsi
    mov -16(%rsi), %rbp
    mov -8(%rsi), %rbx
    lea (%rsi), %rsp
    ret
end kept_in_slot

/* libjpeg-turbo's way: the frame pointer leads to the old stack pointer, not to a frame record. */
function kept_behind_frame_pointer
    push %rbp
    mov %rsp, %rax
    sub $4, %rsp
    and $-32, %rsp
    mov %rax, (%rsp)
    mov %rsp, %rbp
    lea -64(%rbp), %rsp
    litter kept_behind_frame_pointer, 8
    push %rbx
    count_down
    pop %rbx
    mov %rbp, %rsp
    pop %rsp
    pop %rbp
    ret
end kept_behind_frame_pointer

function littered
    mov %rdi, %rax
    sub $56, %rsp
    litter littered, 7
    count_down
    add $56, %rsp
    ret
end littered

function calls_back
    mov callback@GOTPCREL(%rip), %rax
    push %rbp
    push %rbx
    mov %rdi, %rbp
    mov %rsp, %rbx
    sub $100, %rsp
    and $-32, %rsp
    litter calls_back, 4
    call *%rax
    mov %rbp, %rdi
    count_down
    mov %rbx, %rsp
    pop %rbx
    pop %rbp
    ret
end calls_back

/* Every way to its return leads through the table. */
function switches
    xor %edx, %edx
    push %rbx
    sub $32, %rsp
    litter switches, 4
    mov %rdi, %rbx
.Ldispatch:
    cmp $2, %edx
    ja .Linvalid
    lea .Lcases(%rip), %rcx
    movslq (%rcx, %rdx, 4), %rax
    add %rcx, %rax
    jmp *%rax
.Lfirst:
    count_down
    inc %edx
    jmp .Ldispatch
.Lsecond:
    push %rdx
    mov %rbx, %rdi
    count_down
    pop %rdx
    inc %edx
    jmp .Ldispatch
.Llast:
    add $32, %rsp
    pop %rbx
    ret
.Linvalid:
    ud2
end switches

    .section .rodata
    .p2align 2
.Lcases:
    .long .Lfirst - .Lcases, .Lsecond - .Lcases, .Llast - .Lcases
    .text

function endless
    push %rbx
    mov %rdi, %rbx
    sub $32, %rsp
    litter endless, 4
2:  mov %rbx, %rdi
    count_down
    call finish_if_due
    jmp 2b
end endless

/* Its last instruction is a call. To run on into the next function would find a stale address. */
function gives_up
    push %rbx
    mov %rdi, %rbx
    sub $32, %rsp
    litter gives_up, 4
2:  mov %rbx, %rdi
    count_down
    call is_due
    test %eax, %eax
    jz 2b
    call give_up
end gives_up

    .type neighbour, @function
neighbour:
    xor %eax, %eax
    ret
end neighbour

function tail_calls
    mov %rdi, %rax
    push %rax
    sub $16, %rsp
    litter tail_calls, 2
    count_down
    add $16, %rsp
    pop %rdi
    jmp littered
end tail_calls

function tail_calls_pointer
    mov callback@GOTPCREL(%rip), %rax
    push %rdi
    sub $16, %rsp
    litter tail_calls_pointer, 2
    count_down
    add $16, %rsp
    pop %rdi
    jmp *%rax
end tail_calls_pointer

/* By its unwind data, which tells of no frame, the decoy called it. */
function only_bounded
    .cfi_startproc
    sub $24, %rsp
    litter only_bounded, 3
    count_down
    add $24, %rsp
    ret
    .cfi_endproc
end only_bounded

    .section .note.GNU-stack, "", @progbits
