#include "kernel/refusal.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <string.h>
#include <sys/utsname.h>

#include "base/shortage.h"
#include "base/text.h"
#include "kernel/object.h"
#include "os/containers.h"
#include "os/locked_memory.h"

static bool is_denial(int code)
{
    return code == -EPERM || code == -EACCES || code == -ENOSYS;
}

static const char *policy_remedy(void)
{
    if (!containers_in_kubernetes())
        return "check seccomp and security modules such as SELinux";
    return "in the container's securityContext, which is also a value of the chart, set "
           "`seccompProfile: {type: Unconfined}`, `appArmorProfile: {type: Unconfined}` or "
           "`seLinuxOptions: {type: spc_t}`";
}

/* The limit too gives EPERM. But loading BTF needs the same rights, and no locked memory. */
static bool is_short_of_locked_memory(void)
{
    return locked_memory_limit() != UINT64_MAX && !is_denial(bpf_btf_load("", 1, NULL)) &&
           object_probe("needs_no_locked_memory", "") != 0;
}

static int explain_shortage(int code, struct error *error)
{
    if (code == -ENOMEM)
        return error_set(error, code, "no memory for the BPF maps; lower --memory or --ring-size");
    return error_system(error, code, "load the BPF programs");
}

/* Returns 0 if the cause is none of those that any step may have. */
static int explain_limits(int code, struct error *error)
{
    if (shortage_explains(code))
        return explain_shortage(code, error);
    if (code == -EPERM && is_short_of_locked_memory())
        return error_set(error, code,
                         "before Linux 5.11, BPF maps count as locked memory, and the limit is %s; "
                         "set `ulimit -l unlimited`, or grant CAP_SYS_RESOURCE",
                         text_size(locked_memory_limit()).text);
    return 0;
}

int refusal_explain_start(int code, struct error *error)
{
    if (explain_limits(code, error))
        return code;
    if (is_denial(code))
        return error_set(error, code, "cannot start the BPF programs: %s; %s", strerror(-code),
                         policy_remedy());
    return error_set(error, code, "cannot start the BPF programs: %s", strerror(-code));
}

int refusal_explain_load(int code, enum kernel_tier tier, const char *compiler, struct error *error)
{
    if (code == -ESRCH)
        return error_set(error, code,
                         "cannot read the kernel's BTF, perhaps for want of memory; "
                         "RINGSIDE_DEBUG=1 shows the details");
    if (explain_limits(code, error))
        return code;

    /* The verifier too says EACCES, so that is a denial only if a trivial program is denied. */
    int basic = object_probe("needs_basic_tier", "ring");
    if (code == -EPERM || is_denial(basic))
        return error_set(error, code,
                         "not allowed to load BPF programs; run as root outside any user "
                         "namespace, and %s",
                         policy_remedy());
    if (shortage_explains(basic))
        return explain_shortage(basic, error);
    struct utsname system;
    uname(&system);
    if (basic)
        return error_set(error, code,
                         "this kernel (%s) lacks BPF features that Ringside needs; on %s, use "
                         "Linux " KERNEL_FLOOR " or later, built with CONFIG_BPF_EVENTS=y",
                         system.release, system.machine);
    if (object_probe("needs_kernel_memory", "") == -EINVAL)
        return error_set(error, code,
                         "the kernel is locked down for confidentiality, so BPF may not read its "
                         "memory; boot with lockdown=integrity, or with none (see "
                         "/sys/kernel/security/lockdown)");
    return error_set(error, code,
                     "Linux %s refused the BPF programs of the %s tier, built by clang %s (%s). "
                     "This is a bug in Ringside; please report it with the verifier's log, from: "
                     "sudo RINGSIDE_DEBUG=1 ringside doctor",
                     system.release, tier == KERNEL_TIER_FULL ? "full" : "basic", compiler,
                     strerror(-code));
}
