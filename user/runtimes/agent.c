#include "runtimes/agent.h"

#include <errno.h>
#include <string.h>

#include "base/cleanup.h"
#include "os/clock.h"
#include "os/thread.h"

#define PATIENCE_NS (3 * NS_PER_SECOND)
#define GLANCE_NS (20 * NS_PER_MS)
#define MAX_THREADS 512
/* With no sample for this long, it stops looking for news; and then ends, and drops its names. */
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

struct agent {
    atomic_uint references;
    struct commons *commons;
    struct subject subject;
    uint64_t landmark;
    const struct name_source *source;
    struct module *module;
    uint64_t bias;
    atomic_uint_fast64_t used_at;
    atomic_uint_fast64_t replacements;
    atomic_bool awake; /* the thread runs, and looks for news */

    pthread_mutex_t lock; /* never held while the process or its files are touched */
    pthread_cond_t work;
    pthread_cond_t news;
    struct code_map map;
    size_t charged;
    uint64_t known_until;
    uint64_t flushed_until;
    uint64_t wary_until;
    uint64_t busy_since; /* on a refresh that has not caught up; else 0 */
    uint64_t woken_at;
    uint64_t rest_until;
    uint64_t backoff;    /* 0 unless the last refresh failed */
    uint64_t refetch_at; /* 0 unless a name was refused for want of room */
    bool wanted;
    bool running;
    bool finished;
};

struct shadow {
    struct code_names names;
    struct agent *agent;
    uint64_t bias;
};

struct agent *agent_create(struct commons *commons, const struct subject *subject,
                           uint64_t landmark, const struct name_source *source,
                           struct module *module, uint64_t bias)
{
    struct agent *agent = malloc(sizeof(*agent));
    if (!agent)
        return NULL;
    *agent = (struct agent){.references = 1,
                            .commons = commons_hold(commons),
                            .subject = subject_copy(subject),
                            .landmark = landmark,
                            .source = source,
                            .module = module ? module_hold(module) : NULL,
                            .bias = bias,
                            .flushed_until = UINT64_MAX,
                            .wary_until = source->starts_wary ? clock_now() + WARY_NS / 2 : 0,
                            .lock = PTHREAD_MUTEX_INITIALIZER,
                            .work = PTHREAD_COND_INITIALIZER,
                            .news = PTHREAD_COND_INITIALIZER};
    return agent;
}

static void release(struct agent *agent)
{
    if (--agent->references)
        return;
    code_map_deinit(&agent->map);
    commons_charge(agent->commons, &agent->charged, 0);
    commons_release(agent->commons);
    module_release(agent->module);
    subject_deinit(&agent->subject);
    free(agent);
}

void agent_dismiss(struct agent *agent)
{
    if (!agent)
        return;
    pthread_mutex_lock(&agent->lock);
    agent->finished = true;
    pthread_cond_signal(&agent->work);
    pthread_mutex_unlock(&agent->lock);
    release(agent);
}

uint64_t agent_replacements(const struct agent *agent)
{
    return agent->replacements;
}

static void wait_for(struct agent *agent, pthread_cond_t *condition, uint64_t duration)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    struct timespec until = clock_timespec(clock_nanoseconds(now) + duration);
    pthread_cond_clockwait(condition, &agent->lock, CLOCK_MONOTONIC, &until);
}

static void account(struct agent *agent)
{
    agent->replacements = agent->map.replacements;
    commons_charge(agent->commons, &agent->charged,
                   agent->map.bytes + (agent->running ? THREAD_BYTES : 0));
}

static void note_refusal(struct agent *agent)
{
    agent->refetch_at = clock_now() + REFETCH_NS;
}

static void add_name(void *context, const struct code_entry *entry)
{
    struct agent *agent = context;
    bool has_room = commons_has_room(agent->commons, agent->charged);
    pthread_mutex_lock(&agent->lock);
    /* Without room, an outdated name must still go. */
    if (has_room)
        code_map_add(&agent->map, entry);
    else if (code_map_replace(&agent->map, entry) == -ENOSPC)
        note_refusal(agent);
    account(agent);
    pthread_mutex_unlock(&agent->lock);
}

static void move_name(void *context, uint64_t from, const struct code_entry *entry)
{
    struct agent *agent = context;
    struct code_entry to = *entry;
    to.size = commons_has_room(agent->commons, agent->charged) ? to.size : 0;
    pthread_mutex_lock(&agent->lock);
    code_map_move(&agent->map, from, &to);
    if (to.size != entry->size)
        note_refusal(agent);
    account(agent);
    pthread_mutex_unlock(&agent->lock);
}

static void end_listing(void *context, uint64_t time)
{
    struct agent *agent = context;
    pthread_mutex_lock(&agent->lock);
    code_map_end_listing(&agent->map, time);
    account(agent);
    pthread_mutex_unlock(&agent->lock);
}

/* Called with the lock, and lets go of it meanwhile. */
static void refresh(struct agent *agent, struct inquiry *inquiry, uint64_t now)
{
    agent->wanted = false;
    agent->busy_since = agent->busy_since ? agent->busy_since : now;
    inquiry->known_until = agent->known_until;
    inquiry->rest = 0;
    inquiry->flushed_until = UINT64_MAX;
    uint64_t reuses = agent->map.reuses;
    /* A source with no state gives every name again. */
    bool refetch =
        agent->refetch_at && now > agent->refetch_at && !commons_is_tight(agent->commons);
    agent->refetch_at = refetch ? 0 : agent->refetch_at;
    pthread_mutex_unlock(&agent->lock);
    if (refetch && inquiry->state)
        agent->source->close(TAKE(inquiry->state));
    bool alive = subject_is_alive(&agent->subject);
    struct error problem = {""};
    int status = agent->source->refresh(inquiry, &problem);
    if (*problem.text && status != -ECANCELED && subject_is_alive(&agent->subject))
        commons_warn(agent->commons, agent->subject.pid, problem.text);
    pthread_mutex_lock(&agent->lock);

    if (agent->map.reuses != reuses)
        agent->wary_until = now + WARY_NS;
    if (status == -EAGAIN) {
        agent->wanted = true;
    } else {
        agent->busy_since = 0;
        agent->finished |= !alive;
        agent->backoff =
            status ? MIN(MAX(agent->backoff * 2, FIRST_BACKOFF_NS), MAX_BACKOFF_NS) : 0;
    }
    if (status == 0) {
        /* A process that has ended has nothing more to tell. */
        agent->known_until = alive ? now - agent->source->lag : now;
        agent->flushed_until = inquiry->flushed_until;
    }
    agent->rest_until = clock_now() + MAX(inquiry->rest, agent->backoff);
    pthread_cond_broadcast(&agent->news);
}

/* With the lock. */
static uint64_t interval_at(const struct agent *agent, uint64_t now)
{
    const struct name_source *source = agent->source;
    if (now >= agent->wary_until)
        return source->interval;
    uint64_t calm = now + WARY_NS - agent->wary_until;
    return MIN(MAX(calm / WARY_FRACTION, source->wary_interval), source->interval);
}

static void *run(void *argument)
{
    struct agent *agent = argument;
    const struct name_source *source = agent->source;
    struct inquiry inquiry = {.commons = agent->commons,
                              .subject = &agent->subject,
                              .module = agent->module,
                              .bias = agent->bias,
                              .cancel = agent->commons->cancel,
                              .names = {agent, add_name, move_name, end_listing}};
    subject_confirm(&agent->subject, agent->landmark);
    pthread_mutex_lock(&agent->lock);
    for (uint64_t refreshed_at = 0; !agent->finished && !agent->commons->stopping;) {
        uint64_t now = clock_now();
        uint64_t unused = now - MIN(now, agent->used_at);
        if (unused > (commons_is_tight(agent->commons) ? IDLE_WHEN_TIGHT_NS : IDLE_NS)) {
            code_map_deinit(&agent->map);
            agent->known_until = 0;
            break;
        }
        agent->awake = unused < QUIET_NS;
        uint64_t interval = interval_at(agent, now);
        uint64_t due = MAX(agent->rest_until, agent->wanted ? 0 : refreshed_at + interval);
        if (!agent->awake && !agent->wanted && !source->streams)
            wait_for(agent, &agent->work, IDLE_WHEN_TIGHT_NS);
        else if (now < due)
            wait_for(agent, &agent->work, MIN(due - now, QUIET_NS));
        else
            refresh(agent, &inquiry, refreshed_at = now);
    }
    agent->running = false;
    agent->awake = false;
    agent->busy_since = 0;
    account(agent);
    pthread_cond_broadcast(&agent->news);
    pthread_mutex_unlock(&agent->lock);

    if (inquiry.state)
        source->close(inquiry.state);
    struct commons *commons = commons_hold(agent->commons);
    release(agent);
    commons->threads--;
    commons_release(commons);
    return NULL;
}

/* With the lock. */
static void wake(struct agent *agent, uint64_t now)
{
    agent->used_at = now;
    if (agent->finished || agent->commons->stopping)
        return;
    agent->woken_at = agent->awake ? agent->woken_at : now;
    agent->awake = true;
    pthread_cond_signal(&agent->work);
    if (agent->running)
        return;
    struct thread thread;
    agent->references++;
    agent->running = ++agent->commons->threads <= MAX_THREADS &&
                     thread_start(&thread, "rs-runtime", run, agent) == 0;
    if (agent->running) {
        pthread_detach(thread.handle);
        return;
    }
    agent->awake = false;
    agent->references--;
    agent->commons->threads--;
    commons_warn(agent->commons, 0, "too many processes generate code, so some will have no names");
}

void agent_touch(struct agent *agent)
{
    uint64_t now = clock_now();
    agent->used_at = now;
    if (agent->awake)
        return;
    pthread_mutex_lock(&agent->lock);
    wake(agent, now);
    pthread_mutex_unlock(&agent->lock);
}

/* With the lock. Whether a name that the map has may be used for a sample of this time. */
static bool is_believed(const struct agent *agent, uint64_t time)
{
    return agent->known_until + agent->source->lifetime >= time;
}

/* With the lock. */
static const struct code_symbol *await_name(struct agent *agent, uint64_t address,
                                            const struct naming *naming)
{
    for (;;) {
        const struct code_symbol *symbol = code_map_find(&agent->map, address, naming->time);
        bool is_usable = symbol && is_believed(agent, naming->time);
        if (agent->known_until && agent->known_until >= naming->time)
            return symbol;
        if (is_usable && naming->time >= agent->wary_until)
            return symbol;
        uint64_t now = clock_now();
        /* Even to confirm a name: new code waits behind this sample, and the process may end. */
        agent->wanted = true;
        wake(agent, now);
        uint64_t since = MAX(naming->time, agent->woken_at);
        uint64_t deadline = MIN(since, agent->busy_since ? agent->busy_since : since) + PATIENCE_NS;
        if (!agent->running || agent->backoff || MAX(now, agent->rest_until) >= deadline ||
            (naming->must_hurry && naming->must_hurry(naming->context)))
            return symbol;
        wait_for(agent, &agent->news, GLANCE_NS);
    }
}

/* With the lock. Whether an entry that has not been read yet may have replaced the symbol. */
static bool is_doubtful(const struct agent *agent, const struct code_symbol *symbol, uint64_t time)
{
    const struct code_map *map = &agent->map;
    if (symbol == &code_uncertain || !map->reuses)
        return false;
    /* Most code stays for good. An address that has changed hands may well do so again. */
    if (time > agent->flushed_until)
        return symbol->has_predecessor || time < map->reused_at + CHURN_NS;
    if (time > agent->known_until && time < agent->wary_until && symbol->has_predecessor)
        return true;
    return !is_believed(agent, time);
}

static uint64_t shadow_identify(struct code_names *names, uint64_t address,
                                const struct naming *naming)
{
    const struct shadow *shadow = (struct shadow *)names;
    pthread_mutex_lock(&shadow->agent->lock);
    const struct code_symbol *symbol = await_name(shadow->agent, address + shadow->bias, naming);
    uint64_t identity = address;
    if (symbol)
        identity += is_doubtful(shadow->agent, symbol, naming->time) ? ~symbol->hash : symbol->hash;
    pthread_mutex_unlock(&shadow->agent->lock);
    return identity;
}

static struct code_place shadow_describe(struct code_names *names, uint64_t address, uint64_t time,
                                         struct buffer *name)
{
    const struct shadow *shadow = (struct shadow *)names;
    struct code_place place = {.function = address};
    pthread_mutex_lock(&shadow->agent->lock);
    const struct code_symbol *symbol =
        code_map_find(&shadow->agent->map, address + shadow->bias, time);
    if (symbol) {
        uint64_t offset = MIN(address + shadow->bias - symbol->start, address);
        place = (struct code_place){CODE_COMPILED, address - offset, offset};
        if (is_doubtful(shadow->agent, symbol, time))
            buffer_printf(name, "[uncertain: perhaps %s]", symbol->name);
        else
            buffer_put_text(name, symbol->name);
    }
    pthread_mutex_unlock(&shadow->agent->lock);
    return place;
}

static void shadow_destroy(struct code_names *names)
{
    release(((struct shadow *)names)->agent);
    free(names);
}

struct module *agent_module(struct agent *agent, const struct module *real, uint64_t bias,
                            const char *language)
{
    struct shadow *shadow = malloc(sizeof(*shadow));
    if (!shadow)
        return NULL;
    agent->references++;
    *shadow =
        (struct shadow){{shadow_identify, shadow_describe, shadow_destroy, language}, agent, bias};
    return module_create_named(real->path, &shadow->names);
}
