/*
 * COUNT functions with no names, each with a loop and seven unwind rows, and
 * void call_function(long number, long turns).
 */
#ifdef __aarch64__
#define SIZE_BITS 6
#define GROW sub sp, sp, 16; .cfi_adjust_cfa_offset 16
#define SHRINK add sp, sp, 16; .cfi_adjust_cfa_offset -16
#define SPIN 1: subs x1, x1, 1; b.ne 1b
#define JUMP adrp x2, .Lfunctions; add x2, x2, :lo12:.Lfunctions; add x2, x2, x0, lsl SIZE_BITS; br x2
#else
#define SIZE_BITS 4
#define GROW push %rbx; .cfi_adjust_cfa_offset 8
#define SHRINK pop %rbx; .cfi_adjust_cfa_offset -8
#define SPIN 1: dec %rsi; jnz 1b
#define JUMP shl $(SIZE_BITS), %rdi; lea .Lfunctions(%rip), %rax; add %rdi, %rax; jmp *%rax
#endif

    .text
    .p2align SIZE_BITS
.Lfunctions:
    .rept COUNT
    .cfi_startproc
    GROW; GROW; GROW
    SPIN
    SHRINK; SHRINK; SHRINK
    ret
    .cfi_endproc
    .p2align SIZE_BITS
    .endr

    .globl call_function
    .type call_function, %function
call_function:
    .cfi_startproc
    JUMP
    .cfi_endproc
    .size call_function, . - call_function

    .section .rodata
    .globl function_count
    .p2align 2
function_count:
    .long COUNT

    .section .note.GNU-stack, "", %progbits
