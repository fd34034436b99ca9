/* HotSpot, which writes a perf map of all its code whenever it is asked over its attach socket. */
#include "runtimes/jvm.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>

#include "base/cleanup.h"
#include "os/clock.h"
#include "runtimes/perf_map.h"

#define DEADLINE_NS (5 * NS_PER_SECOND)
/* After a cancel, for the JVM to finish what it was asked, so that no file of ours is left. */
#define PARTING_NS (700 * NS_PER_MS)
#define SOCKET_POLL_NS (5 * NS_PER_MS)
#define MAX_THREADS_SEEN 4096
/* Writing the map holds up the JVM's compilers, so it gets at most a twentieth of the time. */
#define REST_FACTOR 19
#define MIN_REST_NS (100 * NS_PER_MS)
#define STARTING_REST_NS (20 * NS_PER_MS)
#define MAX_STARTING_TRIES 500
#define MAX_REPLY_BLOCKS 256

struct attachment {
    const struct subject *subject;
    struct jvm_flags flags;
    bool signalled;
    unsigned starting_tries;
    bool map_is_ours; /* there was none before, so nobody else expects one */
    bool unanswered;  /* so the map may yet be written */
    int fd;           /* of a map that has not been read to its end */
    struct perf_map map;
    uint64_t asked_at;
};

static int judge(const struct subject *subject, struct library library, struct jvm_flags *flags,
                 struct error *problem)
{
    if (jvm_read_flags(subject, library, flags))
        return error_set(problem, -ENOTSUP,
                         "this JVM is of an unknown version, so its methods will have no names");
    if (flags->disable_attach)
        return error_set(problem, -ENOTSUP,
                         "the JVM cannot be asked for names; start it without "
                         "-XX:+DisableAttachMechanism%s",
                         flags->preserve_frame_pointer ? ""
                                                       : ", and with -XX:+PreserveFramePointer");
    if (!subject_sees_us_as_own(subject))
        return error_set(problem, -ENOTSUP,
                         "the JVM's methods will have no names, since it answers only its own user "
                         "and the root of its own user namespace");
    if (!flags->preserve_frame_pointer)
        return error_set(problem, -EINVAL,
                         "the JVM's stacks end at their first Java frame; start it with "
                         "-XX:+PreserveFramePointer");
    return 0;
}

static int check(const struct subject *subject, struct library library, struct error *problem)
{
    struct jvm_flags flags;
    return judge(subject, library, &flags, problem);
}

static bool has_signal_thread(const struct subject *subject)
{
    int fd = openat(subject->folder, "task", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSEDIR DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    CLEANUP(buffer_deinit) struct buffer name = {0};
    const struct dirent *entry;
    for (int seen = 0; folder && seen < MAX_THREADS_SEEN && (entry = readdir(folder)); seen++) {
        char path[sizeof(entry->d_name) + 16];
        snprintf(path, sizeof(path), "task/%s/comm", entry->d_name);
        if (subject_load(subject, path, &name) == 0 &&
            strcmp(buffer_text(&name), "Signal Dispatch\n") == 0)
            return true;
    }
    return false;
}

static bool is_stopped(const struct subject *subject)
{
    CLEANUP(buffer_deinit) struct buffer status = {0};
    subject_load(subject, "status", &status);
    char state = *subject_status_field(buffer_text(&status), "State");
    return state == 'T' || state == 't';
}

/* SIGQUIT kills a process that does not handle it, as a JVM does not until it has started. */
static bool handles_quit(const struct subject *subject)
{
    CLEANUP(buffer_deinit) struct buffer status = {0};
    subject_load(subject, "status", &status);
    uint64_t caught = strtoull(subject_status_field(buffer_text(&status), "SigCgt"), NULL, 16);
    return caught >> (SIGQUIT - 1) & 1 && has_signal_thread(subject);
}

static bool is_cancelled(const struct inquiry *inquiry)
{
    return poll(&(struct pollfd){inquiry->cancel, POLLIN, 0}, 1, 0) > 0;
}

static int connect_to(const struct subject *subject)
{
    char path[32];
    snprintf(path, sizeof(path), "/tmp/.java_pid%d", subject->inner_pid);
    return subject_connect(subject, path);
}

static bool is_absent(int connected)
{
    return connected == -ENOENT || connected == -ECONNREFUSED;
}

static int await_socket(const struct inquiry *inquiry)
{
    for (uint64_t deadline = clock_now() + DEADLINE_NS;; clock_sleep(SOCKET_POLL_NS)) {
        int fd = connect_to(inquiry->subject);
        if (!is_absent(fd) || !subject_is_alive(inquiry->subject))
            return fd;
        bool cancelled = is_cancelled(inquiry);
        uint64_t now = clock_now();
        if (now > deadline)
            return cancelled ? -ECANCELED : -ETIMEDOUT;
        if (cancelled)
            deadline = MIN(deadline, now + PARTING_NS);
    }
}

/*
 * A JVM that gets SIGQUIT opens its socket if it finds a certain file, and otherwise prints all its
 * threads. So the file stays until the socket is there, and someone else's means that they signal.
 */
static int open_socket(const struct inquiry *inquiry, struct attachment *attachment)
{
    const struct subject *subject = inquiry->subject;
    if (attachment->signalled || attachment->flags.reduce_signal_usage || !handles_quit(subject))
        return !attachment->signalled && attachment->starting_tries++ < MAX_STARTING_TRIES
                   ? -EAGAIN
                   : -ENOENT;
    AUTO_CLOSE int folder = subject_open_folder(subject, "/tmp");
    if (folder < 0)
        return folder;
    char name[32];
    snprintf(name, sizeof(name), ".attach_pid%d", subject->inner_pid);
    AUTO_CLOSE int trigger = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    struct stat theirs;
    if (trigger < 0 && (errno != EEXIST || fstatat(folder, name, &theirs, AT_SYMLINK_NOFOLLOW)))
        return -errno;
    /* In a user namespace, our root is nobody to it. */
    if (trigger >= 0 && fchown(trigger, subject->user, (gid_t)-1) && geteuid() != 0) {
        unlinkat(folder, name, 0);
        return -EPERM;
    }
    bool abandoned = trigger < 0 && (theirs.st_uid == subject->user || theirs.st_uid == 0) &&
                     S_ISREG(theirs.st_mode) &&
                     clock_nanoseconds(theirs.st_mtim) + DEADLINE_NS < clock_read_pair().utc;
    int fd = connect_to(subject);
    if (is_absent(fd) && (trigger >= 0 || abandoned)) {
        attachment->signalled =
            syscall(SYS_pidfd_send_signal, subject->folder, SIGQUIT, NULL, 0) == 0;
        fd = attachment->signalled ? fd : -errno;
    }
    fd = is_absent(fd) ? await_socket(inquiry) : fd;
    if (trigger >= 0 || abandoned)
        unlinkat(folder, name, 0);
    /* One that has not heeded the signal gets no other. */
    attachment->signalled &= fd == -ETIMEDOUT;
    return fd;
}

/* JDK 25 sends its result before it does the work. Only the end of the stream says that it has. */
static int await_end(const struct exchange *exchange)
{
    char text[4096];
    for (int blocks = 0; blocks < MAX_REPLY_BLOCKS; blocks++) {
        ssize_t got = exchange_receive(exchange, text, sizeof(text));
        if (got <= 0)
            return (int)got;
    }
    return -EMSGSIZE;
}

static int ask_for_map(struct inquiry *inquiry, struct attachment *attachment)
{
    static const char request[] = "1\0jcmd\0Compiler.perfmap\0\0";
    /* It would act on the request when it goes on, perhaps with nobody left to tidy up. */
    if (is_stopped(inquiry->subject)) {
        inquiry->rest = MIN_REST_NS;
        return -EAGAIN;
    }
    AUTO_CLOSE int fd = connect_to(inquiry->subject);
    fd = is_absent(fd) ? open_socket(inquiry, attachment) : fd;
    if (fd < 0)
        return fd;
    AUTO_CLOSE int earlier = perf_map_open(inquiry->subject);
    attachment->map_is_ours |= earlier == -ENOENT;
    attachment->asked_at = clock_now();
    struct exchange exchange = {fd, inquiry->cancel, attachment->asked_at + DEADLINE_NS};
    int status = exchange_send(&exchange, request, sizeof(request));
    if (status)
        return status;
    char reply[2];
    status = exchange_receive_all(&exchange, reply, sizeof(reply));
    status = status ? status : await_end(&exchange);
    attachment->unanswered = status != 0;
    if (status == -ECANCELED)
        await_end(&(struct exchange){fd, -1, clock_now() + PARTING_NS});
    return status ? status : memcmp(reply, "0\n", 2) == 0 ? 0 : -ENOTSUP;
}

static int take_map(struct attachment *attachment)
{
    const struct subject *subject = attachment->subject;
    attachment->map = (struct perf_map){0};
    attachment->fd = perf_map_open(subject);
    char name[32];
    snprintf(name, sizeof(name), "perf-%d.map", subject->inner_pid);
    AUTO_CLOSE int folder = subject_open_folder(subject, "/tmp");
    if (attachment->fd >= 0 && attachment->map_is_ours && unlinkat(folder, name, 0) == 0)
        attachment->map_is_ours = false;
    return MIN(attachment->fd, 0);
}

static int explain(int code, struct error *problem)
{
    if (code == -EAGAIN || *problem->text)
        return code;
    if (code == -ENOTSUP)
        return error_set(problem, code,
                         "the JVM cannot list its methods; that takes JDK 17 or later");
    return error_set(problem, code,
                     "the JVM's methods will have no names, since asking it failed: %s%s",
                     strerror(-code),
                     code == -EACCES || code == -EPERM
                         ? "; run with sudo, or grant CAP_DAC_OVERRIDE and CAP_KILL"
                     : code == -EROFS ? "; give it a /tmp that it can write to"
                                      : "");
}

static int refresh(struct inquiry *inquiry, struct error *problem)
{
    if (!inquiry->state) {
        struct attachment fresh = {.subject = inquiry->subject, .fd = -1};
        int status = judge(inquiry->subject, (struct library){inquiry->module, inquiry->bias},
                           &fresh.flags, problem);
        if (status == -ENOTSUP || !(inquiry->state = malloc(sizeof(fresh))))
            return -ENOTSUP;
        memcpy(inquiry->state, &fresh, sizeof(fresh));
    }
    struct attachment *attachment = inquiry->state;
    if (attachment->fd < 0) {
        inquiry->rest = STARTING_REST_NS;
        int status = ask_for_map(inquiry, attachment);
        status = status ? status : take_map(attachment);
        if (status)
            return explain(status, problem);
    }
    int status =
        perf_map_read(&attachment->map, attachment->fd, inquiry->known_until, &inquiry->names);
    if (status != -EAGAIN) {
        close(TAKE_FD(attachment->fd));
        inquiry->rest = MAX(MIN_REST_NS, (clock_now() - attachment->asked_at) * REST_FACTOR);
    }
    return status;
}

static void close_attachment(void *state)
{
    struct attachment *attachment = state;
    if (attachment->unanswered)
        take_map(attachment);
    cleanup_close(&attachment->fd);
    free(state);
}

static const struct name_source names = {.refresh = refresh,
                                         .close = close_attachment,
                                         .interval = 10 * NS_PER_SECOND,
                                         .lifetime = 15 * NS_PER_SECOND};

/* A missing flag is told of when names are first asked for. */
static enum visit_unwinding unwinding(const struct subject *subject, struct library library,
                                      struct managed *managed, struct error *problem)
{
    (void)managed;
    (void)problem;
    struct jvm_flags flags;
    return jvm_read_flags(subject, library, &flags) == 0 && !flags.preserve_frame_pointer
               ? VISIT_NO_WAY
               : VISIT_FRAME_POINTERS;
}

const struct runtime_kind jvm_runtime = {.name = "JVM",
                                         .export = "gHotSpotVMStructs",
                                         .check = check,
                                         .names = &names,
                                         .jitdump_names = &perf_files,
                                         .unwinding = unwinding};
