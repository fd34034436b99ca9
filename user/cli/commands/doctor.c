/* ringside doctor: tries each thing that recording needs, rather than judging by versions. */
#include <errno.h>
#include <linux/capability.h>
#include <sched.h>
#include <string.h>

#include "base/cleanup.h"
#include "cli/cli.h"
#include "cli/options/pids.h"
#include "engine/engine.h"
#include "kernel/kernel.h"
#include "kernel/tier.h"
#include "os/perf.h"
#include "os/procfs.h"
#include "rundown/rundown.h"
#include "runtimes/examine.h"
#include "sources/sources.h"
#include "symbols/kallsyms.h"

static int check_procfs(struct error *error)
{
    AUTO_CLOSE int procfs = procfs_open(error);
    return MIN(procfs, 0);
}

static int check_event(const char *name, struct error *error)
{
    struct perf_sampling sampling = {.kind = perf_find_kind(name, error), .frequency = 99};
    AUTO_CLOSE int fd = perf_open_sampling(&sampling, (unsigned)sched_getcpu(), -1);
    return fd < 0 ? perf_explain(fd, name, error) : 0;
}

static int check_clock(struct error *error)
{
    return check_event("cpu-clock", error);
}

static int check_counters(struct error *error)
{
    return check_event("cycles", error);
}

static int check_programs(struct error *error)
{
    struct engine *engine;
    struct engine_options every_program = {.memory = ENGINE_DEFAULT_MEMORY};
    sources_equip(&every_program, NULL);
    int status = engine_create(&every_program, &engine, error);
    if (status == 0)
        engine_destroy(engine);
    return status;
}

/* A recording loads none of these. */
static int check_snapshot_programs(struct error *error)
{
    struct kernel *kernel;
    int status = kernel_create(&(struct kernel_options){.listing_only = true, .watched_threads = 1},
                               &kernel, error);
    if (status == 0)
        kernel_destroy(kernel);
    return status;
}

static int check_other_processes(struct error *error)
{
    if (procfs_has_capability(CAP_SYS_PTRACE) &&
        (procfs_has_capability(CAP_DAC_READ_SEARCH) || procfs_has_capability(CAP_DAC_OVERRIDE)))
        return 0;
    return error_set(error, -EPERM,
                     "their stacks will be incomplete; run with sudo, or grant CAP_SYS_PTRACE and "
                     "CAP_DAC_READ_SEARCH");
}

static int check_deleted_files(struct error *error)
{
    if (procfs_has_capability(CAP_SYS_ADMIN) || procfs_has_capability(CAP_CHECKPOINT_RESTORE))
        return 0;
    return error_set(
        error, -EPERM,
        "code in them will have no names; run with sudo, or grant CAP_CHECKPOINT_RESTORE");
}

static int check_kernel_names(struct error *error)
{
    AUTO_CLOSE int procfs = procfs_open(error);
    if (procfs < 0 || kallsyms_visible(procfs))
        return MIN(procfs, 0);
    return error_set(error, -EPERM,
                     "kernel frames will have no names; run with sudo or grant CAP_SYSLOG, and set "
                     "kernel.kptr_restrict below 2");
}

static const struct {
    const char *name;
    bool required;
    int (*run)(struct error *error);
} checks[] = {
    {"privileges", true, kernel_check_privileges},
    {"kernel BTF", true, kernel_check_btf},
    {"/proc", true, check_procfs},
    {"perf events", true, check_clock},
    {"BPF programs", true, check_programs},
    {"snapshots", false, check_snapshot_programs},
    {"unwinding in the kernel", false, kernel_check_privileges},
    {"other users' processes", false, check_other_processes},
    {"deleted and memfd files", false, check_deleted_files},
    {"kernel symbols", false, check_kernel_names},
    {"hardware events", false, check_counters},
};

static void print_tier(void)
{
    bool is_full = kernel_choose_tier() == KERNEL_TIER_FULL;
    printf("%-9s%s\n", "ok", is_full ? "full tier" : "basic tier, for kernels before 6.1");
    for (const struct kernel_lack *lack = kernel_lacks; !is_full && lack->name; lack++)
        printf("%-9s%s: %s\n", "fallback", lack->purpose, lack->price);
}

struct examination {
    pid_t pid;
    unsigned found;
};

static void print_runtime(void *context, const char *runtime, const char *problem)
{
    struct examination *examination = context;
    examination->found++;
    printf("%-9sprocess %d, %s%s%s\n", problem ? "limited" : "ok", examination->pid, runtime,
           problem ? ": " : "", problem ? problem : "");
}

static int read_and_examine(int procfs, struct workers *workers, struct examination *examination)
{
    struct module_cache *modules;
    int status = module_cache_create(procfs, workers, &modules);
    if (status)
        return status;
    struct process_facts *facts = NULL;
    status = rundown_read_process(procfs, modules, examination->pid, &facts);
    if (status == 0)
        status = runtimes_examine(procfs, facts, print_runtime, examination);
    process_facts_destroy(facts);
    module_cache_destroy(modules);
    return status;
}

static int examine_with_workers(struct examination *examination)
{
    struct error error;
    AUTO_CLOSE int procfs = procfs_open(&error);
    if (procfs < 0)
        return procfs;
    struct workers *workers;
    int status = workers_create(WORKERS_PATIENCE_NS, &workers);
    if (status)
        return status;
    status = read_and_examine(procfs, workers, examination);
    workers_destroy(workers);
    return status;
}

static bool examine(pid_t pid)
{
    struct examination examination = {.pid = pid};
    int status = examine_with_workers(&examination);
    if (status)
        printf("%-9sprocess %d: %s\n", "MISSING", pid, strerror(-status));
    else if (!examination.found)
        print_runtime(&examination, "native code", NULL);
    return status == 0;
}

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
    if (key != 'p')
        return ARGP_ERR_UNKNOWN;
    *(pid_t *)state->input = cli_one_pid("-p", argument, *(pid_t *)state->input);
    return 0;
}

int cli_doctor(int argc, char **argv)
{
    static const struct argp_option option_list[] = {
        {"pid", 'p', "PID", 0, "Also check this process's runtime for the flags that it needs", 0},
        {0},
    };
    static const struct argp parser = {
        .options = option_list,
        .parser = parse_option,
        .doc = "Check each thing that recording needs, and give the remedy for any that is "
               "missing. Exits with 1 if recording cannot work.\vExample:\n  sudo ringside doctor"};
    pid_t pid = 0;
    cli_parse(&parser, argc, argv, &pid);
    bool ready = true;
    for (size_t i = 0; i < COUNT_OF(checks); i++) {
        struct error error;
        if (checks[i].run(&error) == 0) {
            printf("%-9s%s\n", "ok", checks[i].name);
            continue;
        }
        printf("%-9s%s: %s\n", checks[i].required ? "MISSING" : "limited", checks[i].name,
               error.text);
        ready &= !checks[i].required;
    }
    if (ready)
        print_tier();
    if (pid)
        ready &= examine(pid);
    puts(ready ? "\nReady to record." : "\nNot ready to record.");
    return cli_close_output(stdout, "the results") || !ready ? EXIT_FAILED : EXIT_DONE;
}
