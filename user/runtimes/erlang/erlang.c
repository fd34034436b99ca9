/*
 * Erlang's JIT, which `+JPperf true` gives a perf map, a jitdump and frame pointers.
 *
 * Each Erlang process has a stack of its own, on its heap, whose first return address is
 * normal_exit. The emulator's C functions run on the scheduler's stack, and the frame pointer leads
 * from there back to the process's. Between processes the scheduler is in process_main, which keeps
 * no way back to the thread's start. So those two are roots. Newer releases export no symbol for
 * either, and they are found in the map.
 */
#include <errno.h>
#include <string.h>

#include "base/cleanup.h"
#include "os/clock.h"
#include "runtimes/file_text.h"
#include "runtimes/jit/perf_map.h"
#include "runtimes/job.h"
#include "runtimes/runtime.h"

/* The bytes before a function's first instruction are listed under its name with this added. */
#define PROLOGUE_MARK "-CodeInfoPrologue"
/* `push %rbp; mov %rsp, %rbp`, with which a shared fragment starts only if frames are linked. */
#define FRAME_OPENING "\x55\x48\x89\xe5"

/* Reads the map once. The runtime lists all these before it runs any generated code. */
struct survey {
    struct runtime_job job;
    struct runtime_target *target;    /* a reference */
    struct address_range exit_return; /* the prologue, since a frame is at its call's last byte */
    struct address_range scheduler;
    uint64_t fragment;
    bool has_frame_pointers;
};

static struct cursor plain_name(const struct code_entry *entry)
{
    struct cursor name = cursor_over(entry->name, strnlen(entry->name, entry->length));
    cursor_match_literal(&name, "$");
    return name;
}

static bool has_name(const struct code_entry *entry, const char *expected)
{
    struct cursor name = plain_name(entry);
    return cursor_match(&name, expected, strlen(expected)) && !cursor_left(&name);
}

static void survey_entry(void *context, const struct code_entry *entry)
{
    struct survey *survey = context;
    struct address_range range = {entry->start, entry->start + entry->size};
    if (has_name(entry, "erts_beamasm:normal_exit/0" PROLOGUE_MARK))
        survey->exit_return = range;
    else if (has_name(entry, "global::process_main"))
        survey->scheduler = range;
    else if (has_name(entry, "global::garbage_collect"))
        survey->fragment = entry->start;
}

static void run_survey(struct runtime_job *job)
{
    struct survey *survey = (struct survey *)job;
    const struct process_handle *process = runtime_target_await(survey->target);
    AUTO_CLOSE int fd = process ? perf_map_open(process) : -1;
    if (fd < 0)
        return;
    perf_map_read(&(struct perf_map){0}, fd, 0,
                  &(struct code_sink){.context = survey, .add = survey_entry});
    char opening[sizeof(FRAME_OPENING) - 1];
    survey->has_frame_pointers =
        process_handle_read(process, survey->fragment, opening, sizeof(opening)) &&
        memcmp(opening, FRAME_OPENING, sizeof(opening)) == 0;
}

static void destroy_survey(struct runtime_job *job)
{
    runtime_target_release(((struct survey *)job)->target);
    free(job);
}

/* NULL while it cannot be had. The instance's state is a reference to it. */
static const struct survey *await_survey(struct runtime_instance *instance)
{
    struct survey **survey = instance->state;
    if (!*survey) {
        *survey = calloc(1, sizeof(**survey));
        if (!*survey)
            return NULL;
        (*survey)->target = runtime_target_hold(instance->target);
        runtime_job_init(&(*survey)->job, instance->shared->workers, run_survey, destroy_survey);
    }
    struct runtime_job *job = &(*survey)->job;
    if (!job->is_started)
        runtime_job_start(job, runtime_target_key(instance->target), NULL);
    return runtime_job_await(job) ? *survey : NULL;
}

static void detach(struct runtime_instance *instance)
{
    struct survey *survey = *(struct survey **)instance->state;
    if (survey)
        runtime_job_release(&survey->job);
}

static bool make_root_row(struct address_range root, uint64_t address, struct cfi_row *row)
{
    *row = (struct cfi_row){.start = root.start, .end = root.end, .return_register = RS_REG_PC};
    row->registers[RS_REG_PC].kind = CFI_UNDEFINED;
    return address >= root.start && address < root.end;
}

/* A leaf may be making or leaving its frame, and is left to its instructions. */
static bool step(struct runtime_instance *instance, struct generated_frame frame, bool interrupted,
                 struct cfi_row *row)
{
    const struct survey *survey = await_survey(instance);
    if (!survey || !survey->has_frame_pointers)
        return false;
    uint64_t address = frame.address - !interrupted;
    if (make_root_row(survey->exit_return, address, row) ||
        make_root_row(survey->scheduler, address, row))
        return true;
    *row = (struct cfi_row){.return_register = RS_REG_PC,
                            .cfa = {.kind = CFI_IS_REGISTER, .number = RS_REG_FP, .offset = 16}};
    row->registers[RS_REG_FP] = (struct cfi_rule){.kind = CFI_AT_OFFSET, .offset = -16};
    row->registers[RS_REG_PC] = (struct cfi_rule){.kind = CFI_AT_OFFSET, .offset = -8};
    return !interrupted;
}

/* The map and the jitdump then agree, and a function's prologue counts as the function. */
static void add_plain_name(void *context, const struct code_entry *entry)
{
    const struct code_sink *names = context;
    struct cursor name = plain_name(entry);
    size_t mark = strlen(PROLOGUE_MARK);
    if (cursor_left(&name) > mark && memcmp(name.end - mark, PROLOGUE_MARK, mark) == 0)
        name.end -= mark;
    struct code_entry plain = *entry;
    plain.name = (const char *)name.at;
    plain.length = cursor_left(&name);
    plain.nests = false;
    names->add(names->context, &plain);
}

/* Its code never moves. */
static void ignore_move(void *context, uint64_t from, const struct code_entry *entry)
{
    (void)context, (void)from, (void)entry;
}

static int check(const struct process_handle *process, struct runtime_file file,
                 struct error *problem)
{
    (void)file;
    AUTO_CLOSE int map = perf_map_open(process);
    if (map != -ENOENT && map != -ESTALE)
        return 0;
    return error_set(problem, -ENOTSUP,
                     "Erlang has no perf map in /tmp, so its stacks may be cut and lack names; "
                     "start it with +JPperf true, which may be in ERL_FLAGS");
}

static int refresh(struct name_fetch *fetch, struct error *problem)
{
    if (!fetch->state)
        check(fetch->process, fetch->file, problem);
    struct code_sink names = fetch->names;
    fetch->names =
        (struct code_sink){.context = &names, .add = add_plain_name, .move = ignore_move};
    int status = perf_files_refresh(fetch, false, problem);
    fetch->names = names;
    return status;
}

static bool detect(const struct file_scan *scan, struct runtime_finding *finding)
{
    if (!file_scan_has_text(scan, "erts_beamasm"))
        error_format(&finding->problem,
                     "this Erlang has no JIT, so its stacks have only native frames; Ringside "
                     "needs Erlang/OTP 25 or later with its JIT");
    return true;
}

static const struct name_source names = {.refresh = refresh,
                                         .close = perf_files_close,
                                         .interval = PERF_FILES_INTERVAL_NS,
                                         .wary_interval = PERF_FILES_WARY_INTERVAL_NS};

const struct runtime erlang_runtime = {
    .name = "Erlang",
    .libraries = {"beam"},
    .export = "erl_drv_thread_create",
    .detect = detect,
    .state_size = sizeof(struct survey *),
    .detach = detach,
    .language = "beam",
    .names = &names,
    .jitdump_names = &names,
    .stepping = STEP_BY_INSTRUCTIONS,
    .step = step,
    .check = check,
};
