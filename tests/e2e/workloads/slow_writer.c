/* One thread sleeps at two lines, three times as long at the first. Another only idles. */
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static __attribute__((noinline)) void flush_batch(void)
{
    usleep(30000); /* the long wait */
    usleep(10000); /* the short wait */
}

static void *write_batches(void *unused)
{
    for (;;)
        flush_batch();
    return unused;
}

int main(void)
{
    pthread_t writer;
    if (pthread_create(&writer, NULL, write_batches, NULL) ||
        pthread_setname_np(writer, "writer-1"))
        return 1;
    puts("ready");
    fflush(stdout);
    return pthread_join(writer, NULL);
}
