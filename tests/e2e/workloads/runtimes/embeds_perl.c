/*
 * Embeds libperl. One thread calls a sub, with or without a way to catch its exceptions, while the
 * thread that made the interpreter runs only C. Usage: embeds_perl guarded|bare
 */
#include <EXTERN.h>
#include <perl.h>
#include <pthread.h>
#include <stdatomic.h>

static PerlInterpreter *my_perl;
static atomic_bool is_over;
static int flags = G_DISCARD | G_NOARGS;

static void *serve(void *unused)
{
    PERL_SET_CONTEXT(my_perl);
    dSP;
    PUSHMARK(SP);
    call_pv("handle", flags);
    is_over = true;
    return unused;
}

static __attribute__((noinline)) void only_c(void)
{
    while (!is_over)
        continue;
}

int main(int argc, char **argv, char **environment)
{
    char *arguments[] = {"", "-e",
                         "sub crunch { my $total; $total += $_ for 1 .. 20000 }"
                         "sub handle { crunch() for 1 .. 400 }",
                         NULL};
    PERL_SYS_INIT3(&argc, &argv, &environment);
    my_perl = perl_alloc();
    perl_construct(my_perl);
    /* This use moves the variable from the library into the program. */
    if (PL_curinterp != my_perl || perl_parse(my_perl, NULL, 3, arguments, NULL))
        return 1;
    if (strcmp(argv[1], "guarded") == 0)
        flags |= G_EVAL;
    puts("ready");
    fflush(stdout);
    getchar();
    pthread_t thread;
    pthread_create(&thread, NULL, serve, NULL);
    only_c();
    return pthread_join(thread, NULL);
}
