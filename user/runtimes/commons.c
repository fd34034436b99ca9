#include "runtimes/commons.h"

#include <errno.h>
#include <string.h>
#include <xxhash.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "os/thread.h"

#define MAX_WARNINGS 256

struct commons *commons_create(size_t limit)
{
    AUTO_CLOSE int cancel = wakeup_create();
    struct commons *commons = cancel < 0 ? NULL : malloc(sizeof(*commons));
    if (commons)
        *commons = (struct commons){.references = 1,
                                    .limit = limit,
                                    .cancel = TAKE_FD(cancel),
                                    .lock = PTHREAD_MUTEX_INITIALIZER,
                                    .kernel_lock = PTHREAD_MUTEX_INITIALIZER};
    return commons;
}

struct commons *commons_hold(struct commons *commons)
{
    commons->references++;
    return commons;
}

void commons_release(struct commons *commons)
{
    if (!commons || --commons->references)
        return;
    close(commons->cancel);
    map_deinit(&commons->warned);
    free(commons);
}

void commons_set_kernel(struct commons *commons, struct kernel *kernel)
{
    pthread_mutex_lock(&commons->kernel_lock);
    commons->kernel = kernel;
    pthread_mutex_unlock(&commons->kernel_lock);
}

int commons_list_jvm_threads(struct commons *commons, pid_t pid, struct buffer *out)
{
    pthread_mutex_lock(&commons->kernel_lock);
    int status = commons->kernel ? kernel_list_jvm_threads(commons->kernel, pid, out) : -ECANCELED;
    pthread_mutex_unlock(&commons->kernel_lock);
    return status;
}

void commons_charge(struct commons *commons, size_t *charged, size_t bytes)
{
    commons->bytes += bytes - *charged;
    *charged = bytes;
}

bool commons_has_room(struct commons *commons, size_t held)
{
    /* The more a process holds, the sooner it is refused; so none can take it all. */
    if (commons->bytes + held / 8 < commons->limit)
        return true;
    commons_warn(commons, 0, "no room for all the names of JIT and Python code; raise --memory");
    return false;
}

bool commons_is_tight(const struct commons *commons)
{
    return commons->bytes > commons->limit / 4 * 3;
}

void commons_warn(struct commons *commons, pid_t pid, const char *problem)
{
    uint64_t key = XXH3_64bits(problem, strlen(problem));
    pthread_mutex_lock(&commons->lock);
    bool is_new = commons->warned.count < MAX_WARNINGS && !map_get(&commons->warned, key) &&
                  map_put(&commons->warned, key, true) == 0;
    pthread_mutex_unlock(&commons->lock);
    if (is_new && pid)
        log_warning("process %d: %s", pid, problem);
    else if (is_new)
        log_warning("%s", problem);
}
