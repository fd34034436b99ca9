#include "runtimes/jvm/jvm.h"

#include <errno.h>

#include "abi/runtimes/jvm/walk.h"
#include "os/clock.h"
#include "runtimes/jvm/layout.h"
#include "runtimes/jvm/sites.h"
#include "runtimes/notes.h"
#include "runtimes/stepper.h"

/* A program may load the library long before it starts a JVM, and have other generated code. */
#define EAGER_LOOKS 64
#define PATIENT_LOOK_NS NS_PER_SECOND
#define MAX_TURNS ((size_t)STEPPER_MAX_CALLS * WALKER_TURNS_A_CALL * 8)

/* A reading of the layout's `unloadings`. */
struct unloadings {
    uint32_t count;
    uint64_t since; /* when it was last seen to have changed; 0 if it never was */
};

/* What a worker is asked, and what it answers. */
struct inquiry {
    struct jvm_facts facts;
    uint64_t bias;
    int status; /* as from jvm_find_layout */
    struct rs_jvm layout;
    struct unloadings unloadings;
    struct error problem;
};

struct jvm {
    struct inquiry found;
    unsigned looks;
    uint64_t looked_at;
    struct host_stepper stepper;
};

static void attach(struct runtime_instance *instance)
{
    ((struct jvm *)instance->state)->found.status = -EAGAIN;
}

static void inherit(struct runtime_instance *child, const struct runtime_instance *parent)
{
    ((struct jvm *)child->state)->found = ((const struct jvm *)parent->state)->found;
}

static void forget_walks(struct runtime_instance *instance)
{
    host_stepper_reset(&((struct jvm *)instance->state)->stepper, instance);
}

static void sweep(struct runtime_instance *instance, uint64_t now)
{
    (void)now;
    forget_walks(instance);
}

static void inquire(const struct process_handle *process, void *data)
{
    struct inquiry *inquiry = data;
    inquiry->status = jvm_find_layout(process, &inquiry->facts, inquiry->bias, &inquiry->layout,
                                      &inquiry->problem);
    if (inquiry->status == 0)
        inquiry->unloadings.count =
            (uint32_t)process_handle_word(process, inquiry->layout.unloadings);
}

static bool find_code(struct runtime_instance *instance)
{
    struct jvm *jvm = instance->state;
    if (jvm->found.status != -EAGAIN ||
        (jvm->looks >= EAGER_LOOKS && clock_now() - jvm->looked_at < PATIENT_LOOK_NS))
        return false;
    jvm->found.facts = *(const struct jvm_facts *)instance->file.finding->facts;
    jvm->found.bias = instance->file.bias;
    runtime_ask_worker(instance, inquire, &jvm->found, sizeof(jvm->found));
    jvm->looks++;
    jvm->looked_at = clock_now();
    return jvm->found.status == 0;
}

/* A problem is told only now, since a process that is met may never be recorded. */
static bool owns_code(struct runtime_instance *instance, uint64_t address)
{
    const struct inquiry *found = &((const struct jvm *)instance->state)->found;
    if (found->status == -ENOTSUP)
        runtime_shared_warn(instance->shared, runtime_target_pid(instance->target),
                            found->problem.text);
    return rs_code_range_has(found->layout.code, address);
}

static void configure(const struct runtime_instance *instance, struct rs_runtimes *known)
{
    known->jvm = ((const struct jvm *)instance->state)->found.layout;
}

struct errand {
    struct rs_jvm layout;
    struct run_frame frame; /* for walk_run, like `time`, `unloadings` and `is_stale` */
    uint64_t time;
    struct unloadings unloadings;
    bool is_stale;
    uint64_t method; /* for read_method, like `id` */
    uint64_t id;
};

/*
 * After the walk. A class that was unloaded since the copy was made may have another in its place.
 * But none is unloaded while its frames are on a stack, as they still are if the thread has slept.
 */
static bool may_be_stale(struct jvm_walk *walk, struct errand *errand)
{
    uint32_t count = (uint32_t)walker_word_at(&walk->walker, errand->layout.unloadings);
    if (count != errand->unloadings.count)
        errand->unloadings = (struct unloadings){count, clock_now()};
    return errand->time < errand->unloadings.since &&
           !host_stepper_is_unchanged(&walk->walker, walk->frame.sp);
}

static void walk_run(void *space, void *data)
{
    struct jvm_walk *walk = space;
    struct errand *errand = data;
    walk->layout = errand->layout;
    walk->frame = errand->frame;
    jvm_begin(walk);
    jvm_enter(walk);
    for (size_t turn = 0; turn < MAX_TURNS && !walk->walker.is_over; turn++)
        walk->walker.is_over = jvm_turn(walk);
    if (!walk->walker.is_over)
        walk->walker.stop = RS_STOP_TOO_DEEP;
    errand->frame = walk->frame;
    errand->is_stale = may_be_stale(walk, errand);
}

static enum rs_stop step(struct runtime_instance *instance, struct unwind_run *run, uint64_t time,
                         struct buffer *words)
{
    struct jvm *jvm = instance->state;
    struct errand errand = {.layout = jvm->found.layout,
                            .frame = run_frame_of(run),
                            .time = time,
                            .unloadings = jvm->found.unloadings};
    size_t size_before = words->size;
    struct host_stepping stepping = {
        walk_run, sizeof(struct jvm_walk), &errand, sizeof(errand), run, words};
    enum rs_stop stop = host_stepper_run(&jvm->stepper, instance, &stepping);
    jvm->found.unloadings = errand.unloadings;
    if (errand.is_stale) {
        words->size = size_before;
        return RS_STOP_NOT_CAPTURED;
    }
    if (stop != RS_STOP_WHOLE)
        return stop;
    run_frame_export(&errand.frame, run);
    return RS_STOP_NONE;
}

static void read_method(void *space, void *data)
{
    struct jvm_walk *walk = space;
    const struct errand *errand = data;
    walk->layout = errand->layout;
    walk->method.address = errand->method;
    jvm_read_method(walk);
    walk->method.id = errand->id;
    if (walk->method.is_read)
        jvm_send_method(walk);
}

/*
 * Most often the method is in the archive of classes, whose pages stay unmapped until they are
 * read.
 */
static void fetch_method(struct runtime_instance *instance, struct cursor in)
{
    struct jvm *jvm = instance->state;
    struct errand errand = {.layout = jvm->found.layout, .id = note_take_word(&in)};
    errand.method = note_take_word(&in);
    struct host_stepping stepping = {.run = read_method,
                                     .walk_size = sizeof(struct jvm_walk),
                                     .data = &errand,
                                     .data_size = sizeof(errand)};
    if (!in.failed && jvm->found.status == 0)
        host_stepper_run(&jvm->stepper, instance, &stepping);
}

static void take_note(struct runtime_instance *instance, struct cursor in, uint64_t time)
{
    const struct jvm *jvm = instance->state;
    enum rs_jvm_note kind = (uint8_t)note_take_word(&in);
    if (kind == RS_JVM_NOTE_UNREAD)
        fetch_method(instance, in);
    else
        jvm_describe(instance, &jvm->found.layout, kind, in, time);
}

static int check(const struct process_handle *process, struct runtime_file file,
                 struct error *problem)
{
    struct rs_jvm layout;
    int status = jvm_find_layout(process, file.finding->facts, file.bias, &layout, problem);
    if (status != -EAGAIN)
        return status;
    return error_set(problem, status,
                     "the JVM has not started yet, or its memory cannot be read; that takes "
                     "CAP_SYS_PTRACE");
}

static const struct stepper stepper = {find_code, owns_code, configure, step};

const struct runtime jvm_runtime = {
    .name = "JVM",
    .libraries = {"jvm", .names = LIBRARY_MARKS("java.", "javax.", "jdk.", "sun.", "com.sun.",
                                                "kotlin.", "kotlinx.", "scala.")},
    .export = "JVM_handle_linux_signal",
    .facts_size = sizeof(struct jvm_facts),
    .detect = jvm_detect,
    .state_size = sizeof(struct jvm),
    .attach = attach,
    .fork = inherit,
    .sweep = sweep,
    .detach = forget_walks,
    .frame_kind = RS_FRAME_jvm,
    .stepper = &stepper,
    .take_note = take_note,
    .name_frame = jvm_name_frame,
    .check = check,
};
