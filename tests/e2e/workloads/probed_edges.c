/* The less common things that meet a probe. SCENE names the function that work() calls. */
#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <sys/wait.h>

#include "judged.h"
#include "return_probe.h"

#ifndef SCENE
#define SCENE chained
#endif

#define KERNEL_ENOTSUPP 524

#define REPEAT_FOR(ms)                                             \
    for (long long deadline = cpu_deadline(ms); before(deadline);) \
        for (int turn = 0; turn < 200; turn++)

#define FUNCTION(name, body)                                                          \
    __asm__(".text\n.balign 16\n.globl " #name "\n.type " #name ", %function\n" #name \
            ":\n.cfi_startproc\n" body "\n.cfi_endproc\n.size " #name ", . - " #name)

void jumper(int ms), awkward(int ms), pushes(void), pushes_far(void), reserves(void), rests(void),
    rests_long(void), calls_near(void), calls_far(void), callee(void);
/* Instructions inside the last three. */
extern const char near_call[], far_call[], callee_jump[], callee_return[];

#ifdef __x86_64__
FUNCTION(jumper, "jmp landing");
FUNCTION(awkward, "push %rbx\n.cfi_def_cfa_offset 16\n.cfi_offset rbx, -16\n"
                  "mov %rsp, %rbx\n.cfi_def_cfa_register rbx\ncall landing\n"
                  "pop %rbx\n.cfi_def_cfa rsp, 8\n.cfi_restore rbx\nret");
/* The kernel does a push itself, steps most other instructions, and may make a no-op a call. */
FUNCTION(pushes, "push %rbx\n.cfi_def_cfa_offset 16\npop %rbx\n.cfi_def_cfa_offset 8\nret");
FUNCTION(pushes_far, "push %r12\n.cfi_def_cfa_offset 16\npop %r12\n.cfi_def_cfa_offset 8\nret");
FUNCTION(reserves, "sub $24, %rsp\n.cfi_def_cfa_offset 32\n"
                   "add $24, %rsp\n.cfi_def_cfa_offset 8\nret");
FUNCTION(rests, ".byte 0x0f, 0x1f, 0x44, 0, 0\nret");
FUNCTION(rests_long, ".byte 0x66, 0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0\nret");
/* It does a direct call itself too. It steps an indirect one, and then mends the return address. */
FUNCTION(calls_near, "near_call: call callee\nret");
FUNCTION(calls_far, "lea callee(%rip), %rax\nfar_call: call *%rax\nret");
/* It does a jump in two moves, the first of which is to code that never runs. */
FUNCTION(callee, "push %rbx\n.cfi_def_cfa_offset 16\ncallee_jump: jmp 1f\n"
                 ".cfi_def_cfa_offset 24\nud2\n.cfi_def_cfa_offset 16\n"
                 "1: pop %rbx\n.cfi_def_cfa_offset 8\ncallee_return: ret");
#else
FUNCTION(jumper, "b landing");
FUNCTION(awkward,
         "stp x19, x30, [sp, -16]!\n.cfi_def_cfa_offset 16\n"
         ".cfi_offset x19, -16\n.cfi_offset x30, -8\n"
         "mov x19, sp\n.cfi_def_cfa_register x19\nbl landing\n"
         "ldp x19, x30, [sp], 16\n.cfi_def_cfa sp, 0\n.cfi_restore x19\n.cfi_restore x30\nret");
FUNCTION(pushes, "str x19, [sp, -16]!\n.cfi_def_cfa_offset 16\n"
                 "ldr x19, [sp], 16\n.cfi_def_cfa_offset 0\nret");
FUNCTION(pushes_far, "stp x29, x30, [sp, -16]!\n.cfi_def_cfa_offset 16\n"
                     "ldp x29, x30, [sp], 16\n.cfi_def_cfa_offset 0\nret");
FUNCTION(reserves, "sub sp, sp, 32\n.cfi_def_cfa_offset 32\n"
                   "add sp, sp, 32\n.cfi_def_cfa_offset 0\nret");
FUNCTION(rests, "nop\nret");
FUNCTION(rests_long, "nop\nnop\nret");
#define SAVE_LINK "str x30, [sp, -16]!\n.cfi_def_cfa_offset 16\n.cfi_offset x30, -16\n"
#define RETURN "ldr x30, [sp], 16\n.cfi_def_cfa_offset 0\n.cfi_restore x30\nret"
FUNCTION(calls_near, SAVE_LINK "near_call: bl callee\n" RETURN);
FUNCTION(calls_far, SAVE_LINK "adr x0, callee\nfar_call: blr x0\n" RETURN);
FUNCTION(callee, "callee_jump: b 1f\nudf 0\n1: nop\ncallee_return: ret");
#endif

static jmp_buf catching;

static FRAME void crunch(int ms)
{
    burn(ms);
}

FRAME void landing(int ms)
{
    CHECK(IS_PROBED());
    crunch(ms);
}

/* One probed function jumps to another, so two of the kernel's entries share a return address. */
FRAME void chained(int ms)
{
    jumper(ms);
}

static FRAME void leaper(int depth)
{
    CHECK(IS_PROBED());
    if (depth == 0)
        longjmp(catching, 1);
    if (depth > 0)
        leaper(depth - 1);
}

static FRAME void catch_and_return(void)
{
    CHECK(IS_PROBED());
    if (!setjmp(catching))
        leaper(1);
}

static FRAME void catcher(int ms)
{
    CHECK(IS_PROBED());
    if (!setjmp(catching))
        leaper(3);
    crunch(ms);
}

/* The kernel's list begins with four calls that will never return. */
FRAME void stale(int ms)
{
    catcher(ms);
}

static FRAME void from_left(void)
{
    if (!setjmp(catching))
        leaper(0);
}

static FRAME void from_right(void)
{
    if (!setjmp(catching))
        catch_and_return();
}

/* Each call finds entries of the last in the kernel's list, some with its own stack pointer. */
FRAME void leaps(int ms)
{
    REPEAT_FOR(ms)
    {
        from_left();
        from_right();
    }
}

static FRAME void forker(int ms)
{
    CHECK(IS_PROBED());
    int status = 0;
    if (fork() > 0)
        _exit(wait(&status) < 0 || status);
    crunch(ms);
}

/* The child goes on, and reports itself as the thread that works. */
FRAME void forked(int ms)
{
    forker(ms);
}

static FRAME void holder(int ms)
{
    CHECK(IS_PROBED());
    char locals[100000];
    keep(locals);
    awkward(ms);
}

/*
 * Has a replaced return address on each side of a frame that is larger than a plain copy. The
 * kernel cannot walk through awkward(), whose frame is found by a register that it does not track.
 */
FRAME void large(int ms)
{
    holder(ms);
}

FRAME void dormant(int ms)
{
    CHECK(IS_PROBED());
    sleep(1000 * ms);
}

FRAME void entries(int ms)
{
    REPEAT_FOR(ms)
    {
        pushes();
        pushes_far();
        reserves();
        rests();
        rests_long();
    }
}

/* The same functions as entries() calls, with probes that leave return addresses alone. */
FRAME void plain(int ms)
{
    entries(ms);
}

FRAME void branches(int ms)
{
    REPEAT_FOR(ms)
    {
        calls_near();
        calls_far();
    }
}

static FRAME void *newcomer(void *unused)
{
    pushes();
    return unused;
}

/* The kernel has no state for a thread until it is well into that thread's first probe. */
FRAME void newcomers(int ms)
{
    for (long long deadline = cpu_deadline(ms); before(deadline);) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, newcomer, NULL) == 0);
        pthread_join(thread, NULL);
    }
}

void prepare(void)
{
    const void *functions[] = {jumper, landing, leaper,  catcher,
                               forker, holder,  dormant, catch_and_return};
    for (size_t i = 0; i < sizeof(functions) / sizeof(*functions); i++)
        probe_return(functions[i]);
    void (*scene)(int) = SCENE;
    int is_for_return = scene != plain && scene != newcomers;
    void (*const brief[])(void) = {pushes, pushes_far, reserves, rests};
    for (size_t i = 0; i < sizeof(brief) / sizeof(*brief); i++)
        CHECK(place_probe(brief[i], is_for_return));
    if (scene == branches)
        CHECK(place_probe(near_call, 0) && place_probe(far_call, 0) &&
              place_probe(callee_jump, 0) && place_probe(callee_return, 0));
    /* Older kernels refuse this no-op, for its segment prefix. */
    CHECK(place_probe(rests_long, is_for_return) || errno == KERNEL_ENOTSUPP);
}

FRAME void work(int ms)
{
    SCENE(ms);
}
