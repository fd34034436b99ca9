#include "daemon/kubernetes.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "engine/engine.h"
#include "os/file.h"
#include "os/memory_limit.h"
#include "os/perf.h"
#include "os/procfs.h"

#define ADD_TO "to the container's securityContext.capabilities.add"
/* The kernel's fixed inode number for the first PID namespace. */
#define HOST_PID_NAMESPACE 0xEFFFFFFCu
#define MAX_DEFAULT_MEMORY (1024 * MIB)

static const struct capability {
    const char *name;
    int number;
    int stands_in;
    const char *without; /* NULL if nothing works without it */
} capabilities[] = {
    {"BPF", CAP_BPF, CAP_SYS_ADMIN, NULL},
    {"PERFMON", CAP_PERFMON, CAP_SYS_ADMIN, NULL},
    {"SYS_PTRACE", CAP_SYS_PTRACE, CAP_SYS_PTRACE, "other users' stacks will be incomplete"},
    {"DAC_READ_SEARCH", CAP_DAC_READ_SEARCH, CAP_DAC_OVERRIDE,
     "other users' programs may be unreadable"},
    {"DAC_OVERRIDE", CAP_DAC_OVERRIDE, CAP_DAC_OVERRIDE,
     "runtimes that give their names on a socket will not give them for other users"},
    {"CHECKPOINT_RESTORE", CAP_CHECKPOINT_RESTORE, CAP_SYS_ADMIN,
     "code in deleted files will have no names"},
    {"SYSLOG", CAP_SYSLOG, CAP_SYSLOG, "kernel frames will have no names"},
};

static const struct {
    const char *alone; /* if no other process is in sight */
    const char *sys_admin;
} remedies[] = {
    [KUBERNETES_SIDECAR] = {"set `shareProcessNamespace: true` in the pod's spec",
                            "apply deploy/kubernetes/sys-admin-patch.yaml"},
    [KUBERNETES_DEBUG] = {"give `kubectl debug` the option --target CONTAINER",
                          "that list is in debug-profile.yaml"},
    [KUBERNETES_NODE] = {"set `hostPID: true` in the pod's spec",
                         "with the chart, `--set sysAdmin=true`"},
};

static bool is_missing(const struct capability *capability)
{
    return !procfs_has_capability(capability->number) &&
           !procfs_has_capability(capability->stands_in);
}

static void begin_fault(struct buffer *faults)
{
    buffer_put_text(faults, faults->size ? ". Also, " : "");
}

static void check_view(enum kubernetes_role role, struct buffer *faults)
{
    struct stat namespace;
    if (getpid() == 1)
        buffer_printf(faults, "no other container's processes can be seen; %s",
                      remedies[role].alone);
    else if (role != KUBERNETES_NODE && stat("/proc/self/ns/pid", &namespace) == 0 &&
             namespace.st_ino == HOST_PID_NAMESPACE)
        buffer_put_text(faults, "the whole node would be recorded as this pod; replace `hostPID: "
                                "true` with `shareProcessNamespace: true` in the pod's spec");
}

/* Returns whether the required ones are there. */
static bool check_capabilities(struct buffer *faults)
{
    CLEANUP(buffer_deinit) struct buffer missing = {0};
    bool usable = true;
    for (size_t i = 0; i < COUNT_OF(capabilities); i++) {
        if (!is_missing(&capabilities[i]))
            continue;
        buffer_printf(&missing, "%s%s", missing.size ? ", " : "", capabilities[i].name);
        usable &= capabilities[i].without != NULL;
    }
    if (usable)
        return true;
    begin_fault(faults);
    if (geteuid() != 0)
        buffer_put_text(faults, "Kubernetes gives capabilities only to root; set `runAsUser: 0` "
                                "and `runAsNonRoot: false` in the container's securityContext");
    else
        buffer_printf(faults, "capabilities are missing; add %s " ADD_TO, buffer_text(&missing));
    return false;
}

/* Only some distributions' kernels give a meaning to levels above 2, so this tries one. */
static void check_perf_events(enum kubernetes_role role, struct buffer *faults)
{
    struct error unused;
    struct perf_sampling sampling = {.kind = perf_find_kind("cpu-clock", &unused), .frequency = 99};
    AUTO_CLOSE int fd = perf_open_sampling(&sampling, (unsigned)sched_getcpu(), -1);
    if (fd != -EACCES && fd != -EPERM)
        return;
    begin_fault(faults);
    long level = file_load_number(AT_FDCWD, "/proc/sys/kernel/perf_event_paranoid", 2);
    if (level > 2 && !procfs_has_capability(CAP_SYS_ADMIN))
        buffer_printf(faults,
                      "this node has kernel.perf_event_paranoid=%ld; add SYS_ADMIN " ADD_TO
                      " (%s), or set it to 2 on the node",
                      level, remedies[role].sys_admin);
    else
        buffer_printf(faults,
                      "a security policy forbids perf_event_open; set `seccompProfile: "
                      "{type: Unconfined}` in %s, or on a node with SELinux "
                      "`seLinuxOptions: {type: spc_t}`",
                      role == KUBERNETES_NODE ? "the chart's value securityContext"
                                              : "the container's securityContext");
}

int kubernetes_check(enum kubernetes_role role, bool everything, struct error *error)
{
    if (role == KUBERNETES_NONE)
        return 0;
    CLEANUP(buffer_deinit) struct buffer faults = {0};
    if (everything)
        check_view(role, &faults);
    if (check_capabilities(&faults))
        check_perf_events(role, &faults);
    if (faults.size)
        return error_set(error, -EPERM, "%s", buffer_text(&faults));
    for (size_t i = 0; i < COUNT_OF(capabilities); i++)
        if (is_missing(&capabilities[i]))
            log_warning("%s; add %s " ADD_TO, capabilities[i].without, capabilities[i].name);
    return 0;
}

size_t kubernetes_default_memory(enum kubernetes_role role)
{
    struct error unused;
    AUTO_CLOSE int procfs = procfs_open(&unused);
    uint64_t limit = procfs < 0 ? 0 : memory_limit_find(procfs);
    /* Elsewhere a limit may be shared with much else, so it never raises the budget. */
    bool is_own = role == KUBERNETES_SIDECAR || role == KUBERNETES_NODE;
    uint64_t most = is_own ? MAX_DEFAULT_MEMORY : ENGINE_DEFAULT_MEMORY;
    return limit ? MIN(limit / 2, most) : ENGINE_DEFAULT_MEMORY;
}
