#include "runtimes/jit/name_fetcher.h"

#include <errno.h>
#include <string.h>

#include "base/cleanup.h"
#include "os/clock.h"
#include "runtimes/jit/relisting.h"

#define PATIENCE_NS (3 * NS_PER_SECOND)
#define GLANCE_NS (20 * NS_PER_MS)
/*
 * With no sample for QUIET_NS the job stops refreshing. After IDLE_NS it drops its names and ends.
 */
#define QUIET_NS (2 * NS_PER_SECOND)
#define IDLE_NS (300 * NS_PER_SECOND)
#define IDLE_WHEN_TIGHT_NS (10 * NS_PER_SECOND)
#define FIRST_BACKOFF_NS (50 * NS_PER_MS)
#define MAX_BACKOFF_NS (30 * NS_PER_SECOND)
/* After a reuse, refreshes are this fraction of the time since then apart. */
#define WARY_FRACTION 40
#define WARY_NS (40 * NS_PER_SECOND)
/* For this long after a reuse, any address may be reused by an entry that is still in a buffer. */
#define CHURN_NS (2 * NS_PER_SECOND)
#define REFETCH_NS NS_PER_SECOND
#define THREAD_BYTES (64 * KIB)

struct name_fetcher {
    atomic_uint references;
    struct runtime_shared *shared;

    const struct name_source *source;
    atomic_bool
        is_touched; /* since the job last looked; to read the clock for each frame is slow */
    atomic_uint_fast64_t replacements;
    atomic_bool awake; /* the job runs, and refreshes unasked */

    pthread_mutex_t lock; /* for the rest; never held while the process or its files are touched */
    struct runtime_target *target; /* a reference, as is the module of `file`, until `finished` */
    struct runtime_file file;
    pthread_cond_t work;
    pthread_cond_t refreshed;
    struct code_map map;
    struct relisting relisting;
    size_t charged;
    uint64_t known_until;
    uint64_t flushed_until;
    uint64_t wary_until;
    uint64_t busy_since; /* on a refresh that has not caught up; else 0 */
    uint64_t used_at;
    uint64_t woken_at;
    uint64_t rest_until;
    uint64_t backoff;    /* 0 unless the last refresh failed */
    uint64_t refetch_at; /* 0 unless a name was refused for want of room */
    bool wanted;
    bool running;
    bool finished;
};

/* The names of one mapped module. */
struct fetched_names {
    struct code_names names;
    struct name_fetcher *fetcher;
    uint64_t bias;
};

struct name_fetcher *name_fetcher_create(struct runtime_shared *shared,
                                         struct runtime_target *target,
                                         const struct name_source *source, struct runtime_file file)
{
    struct name_fetcher *fetcher = malloc(sizeof(*fetcher));
    if (!fetcher)
        return NULL;
    *fetcher = (struct name_fetcher){.references = 1,
                                     .shared = runtime_shared_hold(shared),
                                     .source = source,
                                     .target = runtime_target_hold(target),
                                     .file = file,
                                     .flushed_until = UINT64_MAX,
                                     .lock = PTHREAD_MUTEX_INITIALIZER,
                                     .work = PTHREAD_COND_INITIALIZER,
                                     .refreshed = PTHREAD_COND_INITIALIZER};
    if (file.module)
        module_hold(file.module);
    return fetcher;
}

static void release(struct name_fetcher *fetcher)
{
    if (atomic_fetch_sub(&fetcher->references, 1) != 1)
        return;
    code_map_deinit(&fetcher->map);
    runtime_shared_charge(fetcher->shared, &fetcher->charged, 0);
    runtime_shared_release(fetcher->shared);
    free(fetcher);
}

void name_fetcher_finish(struct name_fetcher *fetcher)
{
    pthread_mutex_lock(&fetcher->lock);
    fetcher->finished = true;
    struct runtime_target *target = TAKE(fetcher->target);
    struct module *module = TAKE(fetcher->file.module);
    pthread_cond_signal(&fetcher->work);
    pthread_mutex_unlock(&fetcher->lock);
    runtime_target_release(target);
    module_release(module);
}

void name_fetcher_dismiss(struct name_fetcher *fetcher)
{
    if (!fetcher)
        return;
    name_fetcher_finish(fetcher);
    release(fetcher);
}

uint64_t name_fetcher_replacements(const struct name_fetcher *fetcher)
{
    return fetcher->replacements;
}

static void wait_for(struct name_fetcher *fetcher, pthread_cond_t *condition, uint64_t duration)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    struct timespec until = clock_timespec(clock_nanoseconds(now) + duration);
    pthread_cond_clockwait(condition, &fetcher->lock, CLOCK_MONOTONIC, &until);
}

static void account(struct name_fetcher *fetcher)
{
    fetcher->replacements = fetcher->map.replacements;
    runtime_shared_charge(fetcher->shared, &fetcher->charged,
                          fetcher->map.bytes + (fetcher->running ? THREAD_BYTES : 0));
}

static void note_refusal(struct name_fetcher *fetcher)
{
    fetcher->refetch_at = clock_now() + REFETCH_NS;
}

static void add_name(void *context, const struct code_entry *entry)
{
    struct name_fetcher *fetcher = context;
    bool has_room = runtime_shared_has_room(fetcher->shared, fetcher->charged);
    pthread_mutex_lock(&fetcher->lock);
    /* Without room, an outdated name must still go. */
    if (has_room)
        code_map_add(&fetcher->map, entry);
    else if (code_map_replace(&fetcher->map, entry) == -ENOSPC)
        note_refusal(fetcher);
    account(fetcher);
    pthread_mutex_unlock(&fetcher->lock);
}

static void move_name(void *context, uint64_t from, const struct code_entry *entry)
{
    struct name_fetcher *fetcher = context;
    struct code_entry to = *entry;
    to.size = runtime_shared_has_room(fetcher->shared, fetcher->charged) ? to.size : 0;
    pthread_mutex_lock(&fetcher->lock);
    code_map_move(&fetcher->map, from, &to);
    if (to.size != entry->size)
        note_refusal(fetcher);
    account(fetcher);
    pthread_mutex_unlock(&fetcher->lock);
}

/* Without the lock. Sets `was_alive` to whether the process lived when the asking began. */
static int ask_source(const struct name_source *source, struct runtime_target *target,
                      struct name_fetch *fetch, bool *was_alive)
{
    *was_alive = true;
    fetch->process = runtime_target_await(target);
    if (!fetch->process)
        return -ETIMEDOUT;
    *was_alive = process_handle_is_alive(fetch->process);
    struct error problem = {""};
    int status = source->refresh(fetch, &problem);
    if (*problem.text && status != -ECANCELED && process_handle_is_alive(fetch->process))
        runtime_shared_warn(fetch->shared, fetch->process->pid, problem.text);
    return status;
}

/* Called with the lock, and lets go of it meanwhile. */
static void refresh(struct name_fetcher *fetcher, struct runtime_target *target,
                    struct name_fetch *fetch, uint64_t now)
{
    fetcher->wanted = false;
    fetcher->busy_since = fetcher->busy_since ? fetcher->busy_since : now;
    fetch->known_until = fetcher->known_until;
    fetch->rest = 0;
    fetch->flushed_until = UINT64_MAX;
    fetch->must_list =
        relisting_is_due(&fetcher->relisting, &fetcher->map, fetcher->known_until, now);
    fetch->has_gap = false;
    uint64_t listed_at = fetch->listed_at;
    uint64_t reuses = fetcher->map.reuses;
    /* A source with no state gives every name again. */
    bool refetch = fetcher->refetch_at && now > fetcher->refetch_at &&
                   !runtime_shared_is_tight(fetcher->shared);
    fetcher->refetch_at = refetch ? 0 : fetcher->refetch_at;
    pthread_mutex_unlock(&fetcher->lock);
    if (refetch && fetch->state)
        fetcher->source->close(TAKE(fetch->state));
    bool alive;
    int status = ask_source(fetcher->source, target, fetch, &alive);
    pthread_mutex_lock(&fetcher->lock);

    if (fetch->listed_at != listed_at)
        relisting_note_listing(&fetcher->relisting, &fetcher->map, fetch->listed_at, clock_now());
    fetcher->relisting.has_gap |= fetch->has_gap;
    if (fetcher->map.reuses != reuses)
        fetcher->wary_until = now + WARY_NS;
    if (status == -EAGAIN) {
        fetcher->wanted = true;
    } else {
        fetcher->busy_since = 0;
        fetcher->finished |= !alive;
        fetcher->backoff =
            status ? MIN(MAX(fetcher->backoff * 2, FIRST_BACKOFF_NS), MAX_BACKOFF_NS) : 0;
    }
    if (status == 0) {
        /* A process that has ended has nothing more to tell. */
        fetcher->known_until = alive ? now - fetcher->source->lag : now;
        fetcher->flushed_until = fetch->flushed_until;
    }
    fetcher->rest_until = clock_now() + MAX(fetch->rest, fetcher->backoff);
    pthread_cond_broadcast(&fetcher->refreshed);
}

/* With the lock. */
static uint64_t interval_at(const struct name_fetcher *fetcher, uint64_t now)
{
    const struct name_source *source = fetcher->source;
    if (now >= fetcher->wary_until)
        return source->interval;
    uint64_t calm = now + WARY_NS - fetcher->wary_until;
    return MIN(MAX(calm / WARY_FRACTION, source->wary_interval), source->interval);
}

/* With the lock. Returns once the fetcher is finished, stopped or idle. */
static void keep_refreshing(struct name_fetcher *fetcher, struct runtime_target *target,
                            struct name_fetch *fetch)
{
    const struct name_source *source = fetcher->source;
    for (uint64_t refreshed_at = 0; !fetcher->finished && !fetcher->shared->stopping;) {
        uint64_t now = clock_now();
        if (atomic_exchange(&fetcher->is_touched, false))
            fetcher->used_at = now;
        uint64_t unused = now - MIN(now, fetcher->used_at);
        if (unused > (runtime_shared_is_tight(fetcher->shared) ? IDLE_WHEN_TIGHT_NS : IDLE_NS)) {
            code_map_deinit(&fetcher->map);
            fetcher->known_until = 0;
            break;
        }
        fetcher->awake = unused < QUIET_NS;
        uint64_t interval = interval_at(fetcher, now);
        uint64_t due = MAX(fetcher->rest_until, fetcher->wanted ? 0 : refreshed_at + interval);
        if (!fetcher->awake && !fetcher->wanted && !source->streams) {
            wait_for(fetcher, &fetcher->work, IDLE_WHEN_TIGHT_NS);
        } else if (now < due) {
            wait_for(fetcher, &fetcher->work, MIN(due - now, QUIET_NS));
        } else {
            refreshed_at = now;
            refresh(fetcher, target, fetch, now);
        }
    }
}

/* One run of the job. It has references of its own, since it may outlast a finish. */
struct fetching {
    struct name_fetcher *fetcher;
    struct runtime_target *target;
    struct name_fetch fetch;
};

static void end_fetching(struct fetching *fetching)
{
    module_release(fetching->fetch.file.module);
    runtime_target_release(fetching->target);
    free(fetching);
}

static void run(void *argument)
{
    struct fetching *fetching = argument;
    struct name_fetcher *fetcher = fetching->fetcher;
    pthread_mutex_lock(&fetcher->lock);
    keep_refreshing(fetcher, fetching->target, &fetching->fetch);
    fetcher->running = false;
    fetcher->awake = false;
    fetcher->busy_since = 0;
    account(fetcher);
    pthread_cond_broadcast(&fetcher->refreshed);
    pthread_mutex_unlock(&fetcher->lock);

    if (fetching->fetch.state)
        fetcher->source->close(fetching->fetch.state);
    end_fetching(fetching);
    release(fetcher);
}

/* With the lock, and before any finish. */
static int start_fetching(struct name_fetcher *fetcher)
{
    struct fetching *fetching = malloc(sizeof(*fetching));
    if (!fetching)
        return -ENOMEM;
    *fetching = (struct fetching){.fetcher = fetcher,
                                  .target = runtime_target_hold(fetcher->target),
                                  .fetch = {.shared = fetcher->shared,
                                            .file = fetcher->file,
                                            .cancel = fetcher->shared->cancel,
                                            .names = {fetcher, add_name, move_name}}};
    if (fetcher->file.module)
        module_hold(fetcher->file.module);
    fetcher->references++;
    int status = runtime_shared_start_long(fetcher->shared, run, fetching);
    if (status) {
        fetcher->references--;
        end_fetching(fetching);
    }
    return status;
}

/* With the lock. */
static void wake(struct name_fetcher *fetcher, uint64_t now)
{
    fetcher->used_at = now;
    if (fetcher->finished || fetcher->shared->stopping)
        return;
    fetcher->woken_at = fetcher->awake ? fetcher->woken_at : now;
    fetcher->awake = true;
    pthread_cond_signal(&fetcher->work);
    if (fetcher->running)
        return;
    fetcher->running = start_fetching(fetcher) == 0;
    if (fetcher->running)
        return;
    fetcher->awake = false;
    runtime_shared_warn(fetcher->shared, 0,
                        "too many processes generate code, so some will have no names");
}

void name_fetcher_touch(struct name_fetcher *fetcher)
{
    atomic_store_explicit(&fetcher->is_touched, true, memory_order_relaxed);
    if (fetcher->awake)
        return;
    pthread_mutex_lock(&fetcher->lock);
    wake(fetcher, clock_now());
    pthread_mutex_unlock(&fetcher->lock);
}

/* With the lock. Whether a name that the map has may be used for a sample of this time. */
static bool is_believed(const struct name_fetcher *fetcher, uint64_t time)
{
    return fetcher->known_until + fetcher->source->lifetime >= time;
}

/* With the lock. */
static const struct code_symbol *await_name(struct name_fetcher *fetcher, uint64_t address,
                                            const struct naming *naming)
{
    for (;;) {
        const struct code_symbol *symbol = code_map_find(&fetcher->map, address, naming->time);
        bool is_usable = symbol && is_believed(fetcher, naming->time);
        bool awaits_listing = !symbol && fetcher->source->relists &&
                              relisting_note_miss(&fetcher->relisting, address, naming->time,
                                                  naming->time + PATIENCE_NS);
        if (fetcher->known_until && fetcher->known_until >= naming->time && !awaits_listing)
            return symbol;
        if (is_usable && naming->time >= fetcher->wary_until)
            return symbol;
        uint64_t now = clock_now();
        /* Even to confirm a name: new code waits behind this sample, and the process may end. */
        fetcher->wanted = true;
        wake(fetcher, now);
        uint64_t since = MAX(naming->time, fetcher->woken_at);
        uint64_t deadline =
            MIN(since, fetcher->busy_since ? fetcher->busy_since : since) + PATIENCE_NS;
        if (!fetcher->running || fetcher->backoff || MAX(now, fetcher->rest_until) >= deadline ||
            (naming->must_hurry && naming->must_hurry(naming->context)))
            return symbol;
        wait_for(fetcher, &fetcher->refreshed, GLANCE_NS);
    }
}

/* With the lock. Whether an entry that has not been read yet may have replaced the symbol. */
static bool is_doubtful(const struct name_fetcher *fetcher, const struct code_symbol *symbol,
                        uint64_t time)
{
    const struct code_map *map = &fetcher->map;
    if (symbol == &code_uncertain || !map->reuses)
        return false;
    /* Most code stays for good. An address that has changed hands may well do so again. */
    if (time > fetcher->flushed_until)
        return symbol->has_predecessor || time < map->reused_at + CHURN_NS;
    if (time > fetcher->known_until && time < fetcher->wary_until && symbol->has_predecessor)
        return true;
    return !is_believed(fetcher, time);
}

/* With the lock. `symbol` may be NULL. */
static uint64_t identity_of(const struct name_fetcher *fetcher, const struct code_symbol *symbol,
                            uint64_t address, uint64_t time)
{
    if (!symbol)
        return address;
    return address + (is_doubtful(fetcher, symbol, time) ? ~symbol->hash : symbol->hash);
}

static uint64_t identify(struct code_names *names, uint64_t address, const struct naming *naming)
{
    const struct fetched_names *own = (struct fetched_names *)names;
    pthread_mutex_lock(&own->fetcher->lock);
    const struct code_symbol *symbol = await_name(own->fetcher, address + own->bias, naming);
    uint64_t identity = identity_of(own->fetcher, symbol, address, naming->time);
    pthread_mutex_unlock(&own->fetcher->lock);
    return identity;
}

static struct code_place describe(struct code_names *names, uint64_t address, uint64_t time,
                                  struct buffer *name)
{
    const struct fetched_names *own = (struct fetched_names *)names;
    struct name_fetcher *fetcher = own->fetcher;
    pthread_mutex_lock(&fetcher->lock);
    const struct code_symbol *symbol = code_map_find(&fetcher->map, address + own->bias, time);
    struct code_place place = {.function = address,
                               .identity = identity_of(fetcher, symbol, address, time)};
    if (symbol) {
        place.kind = CODE_COMPILED;
        place.offset = MIN(address + own->bias - symbol->start, address);
        place.function = address - place.offset;
        if (is_doubtful(fetcher, symbol, time))
            buffer_printf(name, "[uncertain: perhaps %s]", symbol->name);
        else
            buffer_put_text(name, symbol->name);
    }
    pthread_mutex_unlock(&fetcher->lock);
    return place;
}

static void destroy_names(struct code_names *names)
{
    release(((struct fetched_names *)names)->fetcher);
    free(names);
}

struct module *name_fetcher_module(struct name_fetcher *fetcher, const struct module *real,
                                   uint64_t bias, const char *language)
{
    struct fetched_names *own = malloc(sizeof(*own));
    if (!own)
        return NULL;
    fetcher->references++;
    *own = (struct fetched_names){{identify, describe, destroy_names, language}, fetcher, bias};
    return module_create_named(real->path, &own->names);
}
