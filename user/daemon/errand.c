#include "daemon/errand.h"

static void *run(void *argument)
{
    struct errand *errand = argument;
    errand->work(errand->context);
    errand->done = true;
    bell_ring(errand->bell);
    return NULL;
}

void errand_start(struct errand *errand, const char *name, int bell, void (*work)(void *context),
                  void *context)
{
    *errand = (struct errand){.work = work, .context = context, .bell = bell};
    if (thread_start(&errand->thread, name, run, errand))
        run(errand);
}

bool errand_collect(struct errand *errand)
{
    if (!errand->done)
        return false;
    thread_join(&errand->thread);
    *errand = (struct errand){0};
    return true;
}
