#include "runtimes/jvm/attach.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>

#include "base/cleanup.h"
#include "os/clock.h"

#define SOCKET_POLL_NS (5 * NS_PER_MS)
/* How long a JVM may be unfit before the user is told. */
#define PAUSED_NS NS_PER_SECOND
#define STARTING_NS (10 * NS_PER_SECOND)
/* A program that embeds a JVM often sets its own handlers just after it has made the JVM. */
#define EMBEDDED_AGE_NS NS_PER_SECOND
#define EXITING_NS NS_PER_SECOND
#define NO_NAMES "the JVM's methods will have no names, since "

struct file_name {
    char text[64];
};

struct thread_status {
    char state;
    uid_t user;
    bool is_traced;
    bool is_busy_with_quit; /* it blocks SIGQUIT, as it does while handling one, or has one due */
};

static bool has_quit(const char *status, const char *field)
{
    return strtoull(process_status_field(status, field), NULL, 16) >> (SIGQUIT - 1) & 1;
}

static struct file_name thread_file(pid_t tid, const char *name)
{
    struct file_name path;
    snprintf(path.text, sizeof(path.text), "task/%d/%.40s", tid, name);
    return path;
}

static struct thread_status read_status(const struct process_handle *process, pid_t tid)
{
    CLEANUP(buffer_deinit) struct buffer text = {0};
    process_handle_load(process, thread_file(tid, "status").text, &text);
    const char *status = buffer_text(&text);
    return (struct thread_status){.state = *process_status_field(status, "State"),
                                  .user = process_status_effective_id(status, "Uid"),
                                  .is_traced = *process_status_field(status, "TracerPid") != '0',
                                  .is_busy_with_quit = has_quit(status, "SigBlk") ||
                                                       has_quit(status, "SigPnd") ||
                                                       has_quit(status, "ShdPnd")};
}

/* A role that has no thread is left zeroed. */
static int find_threads(const struct name_fetch *fetch, struct rs_jvm_thread threads[RS_JVM_ROLES])
{
    CLEANUP(buffer_deinit) struct buffer listing = {0};
    int status =
        runtime_shared_list_threads(fetch->shared, JVM_BPF_OBJECT, fetch->process->pid, &listing);
    memset(threads, 0, RS_JVM_ROLES * sizeof(*threads));
    const struct rs_jvm_thread *listed = (const void *)listing.data;
    for (size_t i = 0; i < listing.size / sizeof(*listed); i++)
        if (listed[i].pid == (uint32_t)fetch->process->pid && !threads[listed[i].role].tid)
            threads[listed[i].role] = listed[i];
    return status;
}

/* Under cgroup v1, /proc says that a frozen thread's sleep is uninterruptible. */
static bool is_paused(const struct process_handle *process, const struct rs_jvm_thread *threads)
{
    for (enum rs_jvm_role role = 0; role < RS_JVM_ROLES; role++) {
        if (!threads[role].tid)
            continue;
        char state = read_status(process, (pid_t)threads[role].tid).state;
        if (threads[role].is_frozen || (state != 'S' && state != 'R'))
            return true;
    }
    return false;
}

static int wait_because(struct jvm_attach *attach, uint64_t patience, const char *reason,
                        struct error *problem)
{
    uint64_t now = clock_now();
    if (reason != attach->reason)
        attach->waiting_since = now;
    attach->reason = reason;
    if (now - attach->waiting_since > patience)
        error_format(problem, "the JVM cannot be asked for its methods' names while %s", reason);
    return -EAGAIN;
}

static bool is_starting(const struct process_handle *process, const struct rs_jvm_thread *threads)
{
    for (enum rs_jvm_role role = 0; role < RS_JVM_ROLES; role++)
        if (!threads[role].tid)
            return true;
    if (threads[RS_JVM_SERVICE].age > EMBEDDED_AGE_NS)
        return false;
    /* That library is the JDK's own launcher, which sets no handler. */
    CLEANUP(buffer_deinit) struct buffer maps = {0};
    process_handle_load(process, "maps", &maps);
    return !strstr(buffer_text(&maps), "/libjli.so");
}

/* A program that the JVM is linked into could have its own handler in the same file. */
static bool is_jvms_handler(const struct name_fetch *fetch, uint64_t address)
{
    const struct module *module = fetch->file.module;
    if (!strstr(module->path, "/libjvm.so"))
        return false;
    array_for_each(segment, &module->elf.code)
        if (address - fetch->file.bias - segment->address < segment->size)
            return true;
    return false;
}

static int check_fitness(struct jvm_attach *attach, const struct name_fetch *fetch,
                         const struct rs_jvm_thread *threads, struct error *problem)
{
    const struct process_handle *process = fetch->process;
    const struct rs_jvm_thread *taker = &threads[RS_JVM_VM_THREAD];
    if (is_starting(process, threads))
        return wait_because(attach, STARTING_NS, "it is starting or ending", problem);
    if (!is_jvms_handler(fetch, taker->quit_handler))
        return error_set(problem, -EBUSY,
                         NO_NAMES "the program has taken over SIGQUIT, by which a JVM is asked; "
                                  "start it with -XX:+StartAttachListener");
    /* A JVM that cannot start its listener's thread exits. */
    if (taker->is_at_limit)
        return error_set(problem, -EBUSY,
                         NO_NAMES "asking takes a thread, and it is near its limit of those; raise "
                                  "pids.max or ulimit -u");
    struct thread_status status = read_status(process, (pid_t)taker->tid);
    if (status.is_traced)
        return wait_because(attach, PAUSED_NS, "it is being traced", problem);
    if (status.is_busy_with_quit ||
        read_status(process, (pid_t)threads[RS_JVM_DISPATCHER].tid).state != 'S')
        return wait_because(attach, PAUSED_NS, "it blocks SIGQUIT, or is busy with one", problem);
    return process_handle_sees_us_as_own(process) ? 0 : -EPERM;
}

static struct file_name own_name(const struct process_handle *process, const char *start,
                                 const char *end)
{
    struct file_name name;
    snprintf(name.text, sizeof(name.text), "%s%d%s", start, process->inner_pid, end);
    return name;
}

static int connect_to(const struct process_handle *process)
{
    return process_root_connect(process, own_name(process, "/tmp/.java_pid", "").text);
}

/* Unlike a connection that is closed unused, this is nothing that the JVM could complain of. */
static bool has_socket(const struct process_handle *process)
{
    AUTO_CLOSE int folder = process_root_open_folder(process, "/tmp");
    struct stat status;
    return fstatat(folder, own_name(process, ".java_pid", "").text, &status, AT_SYMLINK_NOFOLLOW) ==
           0;
}

static void delete_trigger(struct jvm_attach *attach, const struct process_handle *process)
{
    AUTO_CLOSE int folder = process_root_open_folder(process, "/tmp");
    unlinkat(folder, own_name(process, ".attach_pid", "").text, 0);
    attach->has_trigger = false;
}

/* The dispatcher may have another root by now, and the file system may change the owner. */
static bool will_be_accepted(const struct process_handle *process, pid_t dispatcher, int trigger)
{
    AUTO_CLOSE int root = openat(process->folder, thread_file(dispatcher, "root").text,
                                 O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct process_handle view = *process;
    view.root = root;
    AUTO_CLOSE int folder = process_root_open_folder(&view, "/tmp");
    struct stat made;
    struct stat seen;
    if (fstat(trigger, &made) ||
        fstatat(folder, own_name(process, ".attach_pid", "").text, &seen, AT_SYMLINK_NOFOLLOW))
        return false;
    return made.st_dev == seen.st_dev && made.st_ino == seen.st_ino &&
           (seen.st_uid == geteuid() || seen.st_uid == read_status(process, dispatcher).user);
}

/*
 * Returns -EEXIST if another tool has made one, and so may have a signal on its way: a JVM prints
 * its threads at the second. It looks in its working folder first, which is where jcmd writes.
 */
static int make_trigger(struct jvm_attach *attach, const struct process_handle *process,
                        pid_t dispatcher)
{
    struct file_name theirs =
        thread_file(dispatcher, own_name(process, "cwd/.attach_pid", "").text);
    struct stat status;
    if (fstatat(process->folder, theirs.text, &status, AT_SYMLINK_NOFOLLOW) == 0)
        return -EEXIST;
    AUTO_CLOSE int folder = process_root_open_folder(process, "/tmp");
    if (folder < 0)
        return folder;
    AUTO_CLOSE int trigger = openat(folder, own_name(process, ".attach_pid", "").text,
                                    O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (trigger < 0)
        return -errno;
    attach->has_trigger = true;
    return will_be_accepted(process, dispatcher, trigger) ? 0 : -ENOENT;
}

static void read_call(const struct process_handle *process, pid_t tid, char *out, size_t size)
{
    CLEANUP(buffer_deinit) struct buffer text = {0};
    process_handle_load(process, thread_file(tid, "syscall").text, &text);
    snprintf(out, size, "%s", buffer_text(&text));
}

/* With the trigger made. Returns 0 without a signal if the socket has appeared meanwhile. */
static int send_signal(struct jvm_attach *attach, const struct name_fetch *fetch,
                       struct error *problem)
{
    const struct process_handle *process = fetch->process;
    if (has_socket(process))
        return 0;
    /* Making the trigger may have taken any time, so the last look comes after that. */
    struct rs_jvm_thread threads[RS_JVM_ROLES];
    int status = find_threads(fetch, threads);
    if (status)
        return status;
    read_call(process, (pid_t)threads[RS_JVM_DISPATCHER].tid, attach->resting_call,
              sizeof(attach->resting_call));
    status = check_fitness(attach, fetch, threads, problem);
    if (status)
        return status;
    if (!process_handle_is_alive(process))
        return -ESRCH;
    /* A signal for the whole process could interrupt a program's thread, or end its sigwait. */
    pid_t taker = (pid_t)threads[RS_JVM_VM_THREAD].tid;
    if (tgkill(process->pid, taker, SIGQUIT))
        return -errno;
    attach->signalled = taker;
    return 0;
}

static int await_socket(const struct name_fetch *fetch)
{
    for (uint64_t deadline = clock_now() + JVM_DEADLINE_NS;; clock_sleep(SOCKET_POLL_NS)) {
        int fd = connect_to(fetch->process);
        if (fd != -ENOENT || !process_handle_is_alive(fetch->process))
            return fd;
        bool cancelled = poll(&(struct pollfd){fetch->cancel, POLLIN, 0}, 1, 0) > 0;
        uint64_t now = clock_now();
        if (now > deadline)
            return cancelled ? -ECANCELED : -ETIMEDOUT;
        if (cancelled)
            deadline = MIN(deadline, now + JVM_PARTING_NS);
    }
}

static int open_socket(struct jvm_attach *attach, const struct name_fetch *fetch,
                       const struct rs_jvm_thread *threads, struct error *problem)
{
    /* One that has not heeded the signal gets no other. */
    if (attach->signalled)
        return -ETIMEDOUT;
    /* A socket that goes may be the first sign that the process is exiting. */
    if (attach->has_connected && !attach->missed_at)
        attach->missed_at = clock_now();
    if (attach->missed_at && clock_now() < attach->missed_at + EXITING_NS)
        return -EAGAIN;
    int status = check_fitness(attach, fetch, threads, problem);
    if (status)
        return status;
    status = make_trigger(attach, fetch->process, (pid_t)threads[RS_JVM_DISPATCHER].tid);
    if (status == -EEXIST)
        return wait_because(attach, PAUSED_NS,
                            "another tool's .attach_pid file is in its /tmp or working folder",
                            problem);
    if (status)
        return status;
    status = send_signal(attach, fetch, problem);
    if (status)
        return status;
    return await_socket(fetch);
}

/* Whether the signal has been through the handler, and the dispatcher is back where it waited. */
static bool has_looked(const struct jvm_attach *attach, const struct name_fetch *fetch)
{
    const struct process_handle *process = fetch->process;
    struct rs_jvm_thread threads[RS_JVM_ROLES];
    if (!process_handle_is_alive(process))
        return true;
    if (find_threads(fetch, threads))
        return false;
    pid_t dispatcher = (pid_t)threads[RS_JVM_DISPATCHER].tid;
    if (!dispatcher)
        return true;
    struct thread_status taker = read_status(process, attach->signalled);
    if (taker.state != 'S' || taker.is_busy_with_quit || is_paused(process, threads))
        return false;
    char call[sizeof(attach->resting_call)];
    read_call(process, dispatcher, call, sizeof(call));
    return strchr(call, ' ') && strcmp(call, attach->resting_call) == 0;
}

void jvm_attach_tidy(struct jvm_attach *attach, const struct name_fetch *fetch)
{
    if (!attach->has_trigger)
        return;
    if (!attach->signalled || has_socket(fetch->process) || has_looked(attach, fetch))
        delete_trigger(attach, fetch->process);
}

int jvm_attach_connect(struct jvm_attach *attach, const struct name_fetch *fetch,
                       const struct jvm_flags *flags, struct error *problem)
{
    const struct process_handle *process = fetch->process;
    struct rs_jvm_thread threads[RS_JVM_ROLES];
    int status = find_threads(fetch, threads);
    if (status)
        return status;
    if (!process_handle_is_alive(process))
        return -ESRCH;
    /* It would act when it goes on, perhaps with nobody left to tidy up. */
    if (is_paused(process, threads))
        return wait_because(attach, PAUSED_NS, "it is stopped or frozen", problem);
    int fd = connect_to(process);
    /* A JVM deletes an earlier process's socket as it starts. */
    if (fd == -ECONNREFUSED && is_starting(process, threads))
        fd = -ENOENT;
    if (fd == -ENOENT && flags->listens_from_start)
        return wait_because(attach, STARTING_NS, "its socket is not in /tmp", problem);
    if (fd == -ENOENT)
        fd = open_socket(attach, fetch, threads, problem);
    if (fd < 0) {
        jvm_attach_tidy(attach, fetch);
        return fd;
    }
    /* A JVM that listens has no use for a trigger, which an earlier run may have had to leave. */
    if (attach->has_trigger || !attach->has_connected)
        delete_trigger(attach, process);
    *attach = (struct jvm_attach){.has_connected = true};
    return fd;
}
