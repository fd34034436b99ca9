/*
 * Embeds PHP as a web server's module does. One thread runs the code in argv[1], while another,
 * which has nothing to do with PHP, burns time in `bystander`. argv[2] says which thread is PHP's.
 */
#include <pthread.h>
#include <setjmp.h>
#include <stdatomic.h>
#include <string.h>

int php_embed_init(int count, char **arguments);
int zend_eval_string(const char *code, void *result, const char *name);

/* The linker moves it into this program, as it does for any host that uses `zend_try`. */
extern struct {
    char before[416];
    sigjmp_buf *bailout;
} executor_globals;

static atomic_bool is_done;

static void *run_php(void *code)
{
    sigjmp_buf bailout;
    php_embed_init(0, NULL);
    executor_globals.bailout = &bailout;
    if (sigsetjmp(bailout, 0) == 0)
        zend_eval_string(code, NULL, "hosted");
    executor_globals.bailout = NULL;
    is_done = 1;
    return NULL;
}

__attribute__((noinline)) static void *bystander(void *unused)
{
    while (!is_done)
        continue;
    return unused;
}

int main(int count, char **arguments)
{
    pthread_t thread;
    int is_main = count > 2 && strcmp(arguments[2], "main") == 0;
    pthread_create(&thread, NULL, is_main ? bystander : run_php, arguments[1]);
    (is_main ? run_php : bystander)(arguments[1]);
    return pthread_join(thread, NULL);
}
