/* Works under as many labels as are exported, with keys that a store has no room or liking for. */
#include <ringside/async.h>
#include <sys/param.h>

#include "workload.h"

static FRAME void crunch(int ms)
{
    burn(ms);
}

FRAME void work(int ms)
{
    static const char *const keys[] = {"0 first", "__name__", "service.name",
                                       "a.b",     "a_b",      "a-b",
                                       "é",       "pod",      "host.name",
                                       "j",       "k",        "l",
                                       "m",       "n",        "o",
                                       "p"};
    static struct ringside_label labels[16];
    for (int i = 0; i < 16; i++)
        labels[i] = (struct ringside_label){keys[i], keys[i]};
    /* A recorder that has only just found the process hears of them at the next call. */
    for (int done = 0; done <= ms; done += 10) {
        ringside_thread_label(labels, 16);
        crunch(MIN(10, ms - done));
    }
}
