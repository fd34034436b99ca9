#include "runtimes/runtimes.h"

#include <errno.h>
#include <string.h>

#include "base/cleanup.h"
#include "model/stack_event.h"
#include "os/clock.h"
#include "os/thread.h"
#include "runtimes/managed.h"
#include "runtimes/perf_map.h"
#include "runtimes/python.h"
#include "runtimes/python_code.h"

/* Samples can still be on their way when a process is seen to have ended. */
#define AFTER_END_NS (5 * NS_PER_SECOND)
#define LIVENESS_INTERVAL_NS (2 * NS_PER_SECOND)
#define UNUSED_CODE_NS (10 * NS_PER_SECOND)
/* Nothing may report that a method's place was used again, so unwind data is read afresh. */
#define MANAGED_LIFETIME_NS (30 * NS_PER_SECOND)
#define STOP_NS NS_PER_SECOND
#define MAX_SHADOWS 1024

/* A process with an interpreter, or with generated code. */
struct guest {
    pid_t pid;
    uint64_t image;
    uint64_t seen_at;
    uint64_t ended_at;
    struct subject subject;
    size_t charged;

    bool knows_python;
    bool kernel_knows_python;
    struct python_codes codes;

    struct agent *agent;
    enum runtime_id generator; /* RUNTIME_COUNT for any other JIT */
    bool has_jitdump;
    bool is_unknown; /* its version is, so it is not asked for names */
    enum visit_unwinding unwinding;
    struct map shadows; /* by the real module and its bias */
    struct managed managed;
    uint64_t managed_since;
    uint64_t managed_replacements;
    uint64_t unmapped_at;
};

struct runtimes {
    struct runtimes_options options;
    struct commons *commons;
    struct python_sources sources;
    struct map guests; /* by PID */
    size_t charged;
    uint64_t checked_at;
    bool has_seen_jvm;
};

int runtimes_create(const struct runtimes_options *options, struct runtimes **result)
{
    AUTO_FREE struct runtimes *runtimes = calloc(1, sizeof(*runtimes));
    if (!runtimes || !(runtimes->commons = commons_create(options->limit)))
        return -ENOMEM;
    runtimes->options = *options;
    commons_set_kernel(runtimes->commons, options->kernel);
    runtimes->sources.commons = runtimes->commons;
    *result = TAKE(runtimes);
    return 0;
}

static void drop_shadows(struct guest *guest)
{
    map_for_each(entry, &guest->shadows)
        module_release(entry->pointer);
    map_deinit(&guest->shadows);
}

static void drop_agent(struct guest *guest)
{
    drop_shadows(guest);
    managed_forget(&guest->managed);
    agent_dismiss(TAKE(guest->agent));
}

static void destroy_guest(struct runtimes *runtimes, struct guest *guest)
{
    if (guest->kernel_knows_python)
        kernel_remove_runtimes(runtimes->options.kernel, guest->pid, guest->image);
    python_codes_forget(&guest->codes, &runtimes->sources, UINT64_MAX);
    drop_agent(guest);
    subject_deinit(&guest->subject);
    commons_charge(runtimes->commons, &guest->charged, 0);
    free(guest);
}

void runtimes_destroy(struct runtimes *runtimes)
{
    if (!runtimes)
        return;
    struct commons *commons = runtimes->commons;
    commons->stopping = true;
    wakeup_ring(commons->cancel);
    map_for_each(entry, &runtimes->guests)
        destroy_guest(runtimes, entry->pointer);
    map_deinit(&runtimes->guests);
    python_sources_deinit(&runtimes->sources);
    /* A thread that is stuck in a file system holds only its own references. */
    for (uint64_t deadline = clock_now() + STOP_NS; commons->threads && clock_now() < deadline;)
        clock_sleep(NS_PER_MS / 5);
    commons_set_kernel(commons, NULL);
    budget_return(runtimes->options.budget, runtimes->charged);
    commons_release(commons);
    free(runtimes);
}

static bool sweep_guest(struct map_entry *entry, void *context)
{
    struct runtimes *runtimes = context;
    struct guest *guest = entry->pointer;
    uint64_t now = runtimes->checked_at;
    if (!guest->ended_at && !subject_exists(&guest->subject))
        guest->ended_at = now;
    if (guest->ended_at && now > MAX(guest->ended_at, guest->seen_at) + AFTER_END_NS) {
        destroy_guest(runtimes, guest);
        return true;
    }
    bool tight = commons_is_tight(runtimes->commons);
    if (tight)
        python_codes_forget(&guest->codes, &runtimes->sources, now - MIN(now, UNUSED_CODE_NS));
    if (guest->shadows.count > MAX_SHADOWS)
        drop_shadows(guest);
    if (!guest->ended_at && (tight || now > guest->managed_since + MANAGED_LIFETIME_NS)) {
        managed_forget(&guest->managed);
        guest->managed_since = now;
    }
    commons_charge(runtimes->commons, &guest->charged,
                   sizeof(*guest) + array_bytes(&guest->managed.functions) +
                       guest->shadows.count * 2 * sizeof(struct module));
    return false;
}

void runtimes_sweep(struct runtimes *runtimes)
{
    if (!runtimes)
        return;
    uint64_t now = clock_now();
    if (now > runtimes->checked_at + LIVENESS_INTERVAL_NS) {
        runtimes->checked_at = now;
        map_remove_if(&runtimes->guests, sweep_guest, runtimes);
        python_sources_sweep(&runtimes->sources);
    }
    budget_adjust(runtimes->options.budget, &runtimes->charged, runtimes->commons->bytes);
}

static struct guest *find_guest(const struct runtimes *runtimes, const struct rs_stack_event *event)
{
    struct guest *guest = map_get_pointer(&runtimes->guests, event->header.pid);
    return guest && guest->image == event->image ? guest : NULL;
}

/* Makes one if need be. NULL only without memory. */
static struct guest *guest_of(struct visit *visit)
{
    struct runtimes *runtimes = visit->runtimes;
    const struct rs_stack_event *event = visit->event;
    if (visit->guest || !runtimes)
        return visit->guest;
    struct guest *earlier = map_get_pointer(&runtimes->guests, event->header.pid);
    AUTO_FREE struct guest *guest = calloc(1, sizeof(*guest));
    if (!guest || map_put_pointer(&runtimes->guests, event->header.pid, guest))
        return NULL;
    if (earlier)
        destroy_guest(runtimes, earlier);
    *guest = (struct guest){
        .pid = (pid_t)event->header.pid, .image = event->image, .seen_at = event->header.time};
    subject_init(&guest->subject, runtimes->options.procfs, guest->pid, (pid_t)event->header.tid);
    return visit->guest = TAKE(guest);
}

static void meet_python(struct visit *visit, struct library library)
{
    struct guest *guest = guest_of(visit);
    struct runtimes *runtimes = visit->runtimes;
    if (!guest || guest->knows_python)
        return;
    guest->knows_python = true;
    struct rs_runtimes known = {.image = guest->image, .present = 1ull << RS_FRAME_python};
    struct error problem;
    if (python_describe_library(library, &known.python, &problem)) {
        commons_warn(runtimes->commons, guest->pid, problem.text);
        return;
    }
    if (!runtimes->options.kernel)
        return;
    guest->kernel_knows_python =
        kernel_set_runtimes(runtimes->options.kernel, guest->pid, &known) == 0;
    if (!guest->kernel_knows_python)
        commons_warn(runtimes->commons, 0,
                     "too many Python processes, so some have only native frames");
}

static enum runtime_id generator_of(const struct libraries *libraries)
{
    enum runtime_id id = 0;
    while (id < RUNTIME_COUNT && !(libraries->of[id].module && runtime_kinds[id]->names))
        id++;
    return id;
}

static struct libraries libraries_of(const struct process *process)
{
    return libraries_find(process->mappings.items, process->mappings.count);
}

static void look_for_runtimes(struct visit *visit)
{
    struct libraries libraries = libraries_of(visit->process);
    struct library go = libraries.of[RUNTIME_GO];
    struct error problem;
    if (go.module && go_runtime.check(NULL, go, &problem))
        commons_warn(visit->runtimes->commons, visit->process->pid, problem.text);
    if (libraries.of[RUNTIME_PYTHON].module)
        meet_python(visit, libraries.of[RUNTIME_PYTHON]);
    /* A runtime may be loaded, or start its jitdump, after other code was generated. */
    struct guest *guest = visit->guest;
    if (guest && guest->agent &&
        (generator_of(&libraries) < guest->generator ||
         (libraries.jitdump.module && !guest->has_jitdump)))
        drop_agent(guest);
}

void runtimes_take_note(struct runtimes *runtimes, const struct rs_runtime_note *note,
                        uint64_t time)
{
    if (!runtimes)
        return;
    /* A forked child's first note comes before its first stack. */
    struct rs_stack_event event = {.header = note->header, .image = note->image};
    event.header.time = time;
    event.header.tid = note->header.tid ? note->header.tid : note->header.pid;
    struct guest *guest =
        guest_of(&(struct visit){runtimes, NULL, &event, find_guest(runtimes, &event)});
    if (guest)
        python_codes_add(&guest->codes, &runtimes->sources,
                         cursor_over(note + 1, note->header.size - sizeof(*note)), time);
}

void runtimes_take_notes(struct runtimes *runtimes, const struct sleeper *sleeper, uint64_t time)
{
    for (size_t at = sleeper->event.header.size; at < sleeper->size;) {
        const struct rs_runtime_note *note = (const void *)((const char *)&sleeper->event + at);
        runtimes_take_note(runtimes, note, time);
        at += note->header.size;
    }
}

struct visit runtimes_visit(struct runtimes *runtimes, struct process *process,
                            const struct rs_stack_event *event)
{
    struct visit visit = {runtimes, process, event, runtimes ? find_guest(runtimes, event) : NULL};
    if (!runtimes)
        return visit;
    /* The sweep cannot see an exec without touching the process's memory. */
    struct guest *earlier =
        visit.guest ? NULL : map_get_pointer(&runtimes->guests, event->header.pid);
    if (earlier && !earlier->ended_at && event->header.time > earlier->seen_at)
        earlier->ended_at = event->header.time;
    if (!process->searched_for_runtimes)
        look_for_runtimes(&visit);
    process->searched_for_runtimes = true;
    struct guest *guest = visit.guest;
    if (!guest)
        return visit;
    guest->seen_at = event->header.time;
    guest->managed.reads = 0;
    if (guest->agent && (event->unmapped_at > guest->unmapped_at ||
                         agent_replacements(guest->agent) != guest->managed_replacements)) {
        managed_forget(&guest->managed);
        guest->unmapped_at = MAX(guest->unmapped_at, event->unmapped_at);
        guest->managed_replacements = agent_replacements(guest->agent);
    }
    return visit;
}

void runtimes_foresee(struct runtimes *runtimes, const struct module *module)
{
    if (!runtimes || runtimes->has_seen_jvm || !strstr(module->path, "/libjvm.so"))
        return;
    /* The first listing loads a BPF program, which a JVM that soon exits would not outlast. */
    runtimes->has_seen_jvm = true;
    CLEANUP(buffer_deinit) struct buffer unused = {0};
    commons_list_jvm_threads(runtimes->commons, getpid(), &unused);
}

void runtimes_meet(struct runtimes *runtimes, const struct process_facts *facts, uint64_t time)
{
    if (!runtimes || !facts->image)
        return;
    uint32_t pid = (uint32_t)facts->pid;
    struct rs_stack_event event = {{.pid = pid, .tid = pid, .time = time}, .image = facts->image};
    struct visit visit = {runtimes, NULL, &event, find_guest(runtimes, &event)};
    struct library python =
        libraries_find(facts->mappings.items, facts->mappings.count).of[RUNTIME_PYTHON];
    if (visit.guest || !python.module)
        return;
    meet_python(&visit, python);
    /* An exec may have come between the mappings and the image, so its first sample looks again. */
    if (visit.guest)
        visit.guest->knows_python = false;
}

/* An address that the process has for as long as it has this runtime; or 0. */
static uint64_t landmark_of(const struct process *process, const struct module *runtime)
{
    array_for_each(mapping, &process->mappings)
        if (mapping->module == runtime)
            return mapping->start;
    return 0;
}

static const struct runtime_kind any_jit = {.names = &perf_files, .jitdump_names = &perf_files};

/* Contact begins with the first frame in generated code, by when a runtime has read its flags. */
static struct guest *guest_with_agent(struct visit *visit)
{
    struct guest *guest = guest_of(visit);
    if (!guest || guest->agent)
        return guest;
    struct libraries libraries = libraries_of(visit->process);
    enum runtime_id id = guest->generator = generator_of(&libraries);
    struct library runtime = id < RUNTIME_COUNT ? libraries.of[id] : (struct library){0};
    const struct runtime_kind *kind = id < RUNTIME_COUNT ? runtime_kinds[id] : &any_jit;
    uint64_t landmark = landmark_of(visit->process, runtime.module);
    guest->has_jitdump = libraries.jitdump.module != NULL;
    bool by_jitdump = guest->has_jitdump && kind->jitdump_names;
    struct library named = by_jitdump ? libraries.jitdump : runtime;
    guest->agent =
        agent_create(visit->runtimes->commons, &guest->subject, landmark,
                     by_jitdump ? kind->jitdump_names : kind->names, named.module, named.bias);
    struct error problem = {""};
    guest->unwinding = VISIT_FRAME_POINTERS;
    if (kind->unwinding) {
        subject_confirm(&guest->subject, landmark);
        guest->unwinding = kind->unwinding(&guest->subject, runtime, &guest->managed, &problem);
    }
    guest->is_unknown = *problem.text;
    if (guest->is_unknown)
        commons_warn(visit->runtimes->commons, guest->pid, problem.text);
    visit->process->table.generated_needs_copy = guest->unwinding == VISIT_OWN_DATA;
    visit->process->table.outdated = true;
    return guest->agent ? guest : NULL;
}

enum visit_unwinding visit_unwinding(struct visit *visit)
{
    const struct guest *guest = guest_with_agent(visit);
    return guest ? guest->unwinding : VISIT_FRAME_POINTERS;
}

bool visit_find_row(struct visit *visit, const struct mapping *mapping, uint64_t pc,
                    bool interrupted, struct cfi_row *row)
{
    return visit_unwinding(visit) == VISIT_OWN_DATA &&
           managed_find_row(&visit->guest->managed, visit->process, mapping, pc, interrupted, row);
}

struct module *visit_module(struct visit *visit, const struct mapping *mapping, uint64_t *address)
{
    struct guest *guest = guest_with_agent(visit);
    if (!guest || guest->is_unknown)
        return mapping->module;
    agent_touch(guest->agent);
    /* No name will come for a stub, so nobody should wait for one. */
    const struct managed_function *function =
        guest->unwinding == VISIT_OWN_DATA
            ? managed_find(&guest->managed, visit->process, mapping, *address)
            : NULL;
    if (function && function->is_stub && !function->is_unknown)
        return mapping->module;
    if (function && function->is_precompiled)
        *address = function->start;
    uint64_t key = mapping->module->serial * 0x9e3779b97f4a7c15ull ^ mapping->bias;
    struct module *shadow = map_get_pointer(&guest->shadows, key);
    if (shadow)
        return shadow;
    const char *language =
        guest->generator < RUNTIME_COUNT ? runtime_kinds[guest->generator]->language : NULL;
    shadow = agent_module(guest->agent, mapping->module, mapping->bias, language);
    if (shadow && map_put_pointer(&guest->shadows, key, shadow) == 0)
        return shadow;
    module_release(shadow);
    return mapping->module;
}

struct module *visit_interpreted(struct visit *visit, const uint64_t *frame, uint64_t *address)
{
    return visit->guest ? python_codes_place(&visit->guest->codes, &visit->runtimes->sources, frame,
                                             visit->event->header.time, address)
                        : NULL;
}

int runtimes_examine(int procfs, const struct process_facts *facts,
                     void (*report)(void *context, const char *runtime, const char *problem),
                     void *context)
{
    CLEANUP(subject_deinit) struct subject subject = SUBJECT_EMPTY;
    const struct thread_name *last =
        facts->threads.count ? &facts->threads.items[facts->threads.count - 1] : NULL;
    int status = subject_init(&subject, procfs, facts->pid, last ? last->tid : facts->pid);
    if (status)
        return status;
    struct libraries libraries = libraries_find(facts->mappings.items, facts->mappings.count);
    struct error problem;
    for (enum runtime_id id = 0; id < RUNTIME_COUNT; id++)
        if (libraries.of[id].module)
            report(context, runtime_kinds[id]->name,
                   runtime_kinds[id]->check(&subject, libraries.of[id], &problem) ? problem.text
                                                                                  : NULL);
    AUTO_CLOSE int map = perf_map_open(&subject);
    if (libraries.jitdump.module)
        report(context, "jitdump",
               jitdump_check(&subject, libraries.jitdump.module->fd, &problem) ? problem.text
                                                                               : NULL);
    else if (map != -ENOENT)
        report(context, "perf map",
               map < 0 && perf_map_explain(map, &problem) ? problem.text : NULL);
    return 0;
}
