/* HotSpot, which writes a perf map of all its code whenever it is asked over its attach socket. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>

#include "base/cleanup.h"
#include "os/conversation.h"
#include "runtimes/jit/perf_map.h"
#include "runtimes/jvm/attach.h"

/* Writing the map holds up the JVM's compilers, so it gets at most a twentieth of the time. */
#define REST_FACTOR 19
#define MIN_REST_NS (100 * NS_PER_MS)
#define FIRST_WAIT_NS (20 * NS_PER_MS)
#define MAX_REPLY_BLOCKS 256
#define TOO_OLD "the JVM cannot list its methods; that takes JDK 17 or later"

struct attachment {
    const struct name_fetch *fetch;
    struct jvm_flags flags;
    struct jvm_attach attach;
    char map_name[32];
    char aside_name[48]; /* of a map that was there before, while the JVM writes ours */
    bool map_is_ours;    /* whatever has the map's name was asked for by us */
    int fd;              /* of a map that has not been read to its end */
    struct perf_map map;
    uint64_t asked_at;
};

static int judge(const struct process_handle *process, struct runtime_file file,
                 struct jvm_flags *flags, struct error *problem)
{
    if (jvm_read_flags(process, file, flags))
        return error_set(problem, -ENOTSUP,
                         "this JVM is of an unknown version, so its methods will have no names");
    if (!flags->writes_perf_map)
        return error_set(problem, -ENOTSUP, TOO_OLD);
    if (flags->disable_attach)
        return error_set(problem, -ENOTSUP,
                         "the JVM cannot be asked for names; start it without "
                         "-XX:+DisableAttachMechanism%s",
                         flags->preserve_frame_pointer ? ""
                                                       : ", and with -XX:+PreserveFramePointer");
    if (!process_handle_sees_us_as_own(process))
        return error_set(problem, -ENOTSUP,
                         "the JVM's methods will have no names, since it answers only its own user "
                         "and the root of its own user namespace");
    if (!flags->preserve_frame_pointer)
        return error_set(problem, -EINVAL,
                         "the JVM's stacks end at their first Java frame; start it with "
                         "-XX:+PreserveFramePointer");
    return 0;
}

static int check(const struct process_handle *process, struct runtime_file file,
                 struct error *problem)
{
    struct jvm_flags flags;
    return judge(process, file, &flags, problem);
}

/* JDK 25 sends its result before it does the work. Only the end of the stream says that it has. */
static int await_end(const struct conversation *conversation)
{
    char text[4096];
    for (int blocks = 0; blocks < MAX_REPLY_BLOCKS; blocks++) {
        ssize_t got = conversation_receive(conversation, text, sizeof(text));
        if (got <= 0)
            return (int)got;
    }
    return -EMSGSIZE;
}

/* A JVM that cannot write its map complains in its own output. It would also follow a link. */
static int check_way(const struct attachment *attachment, int folder, struct error *problem)
{
    struct stat earlier;
    if (fstatat(folder, attachment->map_name, &earlier, AT_SYMLINK_NOFOLLOW))
        return errno == ENOENT ? 0 : -errno;
    if (S_ISREG(earlier.st_mode) && earlier.st_uid == attachment->fetch->process->user)
        return 0;
    return error_set(problem, -EEXIST,
                     "the JVM's methods will have no names, since the perf-PID.map in its /tmp is "
                     "not its own; delete that");
}

/* A JVM would write over a map that is there. */
static int make_way(struct attachment *attachment, int folder)
{
    /* If one is aside already, the other was asked for by a run that was killed. */
    struct stat aside;
    if (attachment->map_is_ours ||
        fstatat(folder, attachment->aside_name, &aside, AT_SYMLINK_NOFOLLOW) == 0)
        return 0;
    if (renameat(folder, attachment->map_name, folder, attachment->aside_name) && errno != ENOENT)
        return -errno;
    return 0;
}

/* Deletes our map, or puts back the one that was there before. */
static void give_way(struct attachment *attachment)
{
    if (!attachment->map_is_ours)
        return;
    AUTO_CLOSE int folder = process_root_open_folder(attachment->fetch->process, "/tmp");
    if (renameat(folder, attachment->aside_name, folder, attachment->map_name) == 0 ||
        unlinkat(folder, attachment->map_name, 0) == 0)
        attachment->map_is_ours = false;
}

static int ask_for_map(struct attachment *attachment, int fd)
{
    static const char request[] = "1\0jcmd\0Compiler.perfmap\0\0";
    attachment->asked_at = clock_now();
    struct conversation conversation = {fd, attachment->fetch->cancel,
                                        attachment->asked_at + JVM_DEADLINE_NS};
    int status = conversation_send(&conversation, request, sizeof(request));
    if (status)
        return status;
    char reply[2];
    status = conversation_receive_all(&conversation, reply, sizeof(reply));
    if (status == 0)
        status = await_end(&conversation);
    if (status == -ECANCELED)
        await_end(&(struct conversation){fd, -1, clock_now() + JVM_PARTING_NS});
    if (status)
        return status;
    return memcmp(reply, "0\n", 2) == 0 ? 0 : -ENOTSUP;
}

static int fetch_map(struct attachment *attachment, struct error *problem)
{
    const struct name_fetch *fetch = attachment->fetch;
    AUTO_CLOSE int folder = process_root_open_folder(fetch->process, "/tmp");
    if (folder < 0)
        return folder;
    int status = check_way(attachment, folder, problem);
    if (status)
        return status;
    AUTO_CLOSE int fd = jvm_attach_connect(&attachment->attach, fetch, &attachment->flags, problem);
    if (fd < 0)
        return fd;
    status = make_way(attachment, folder);
    if (status)
        return status;
    attachment->map_is_ours = true;
    /* Without an answer the map may yet be written, so it stays ours. */
    status = ask_for_map(attachment, fd);
    if (status)
        return status;
    attachment->map = (struct perf_map){0};
    attachment->fd = perf_map_open(fetch->process);
    give_way(attachment);
    return MIN(attachment->fd, 0);
}

/* Two recorders would delete each other's maps, so they take turns by locking the /proc folder. */
static int fetch_map_in_turn(struct attachment *attachment, struct error *problem)
{
    int folder = attachment->fetch->process->folder;
    if (flock(folder, LOCK_EX | LOCK_NB))
        return -errno;
    int status = fetch_map(attachment, problem);
    flock(folder, LOCK_UN);
    return status;
}

static int explain(int code, struct error *problem)
{
    if (code == -EAGAIN || *problem->text)
        return code;
    if (code == -ENOTSUP)
        return error_set(problem, code, TOO_OLD);
    return error_set(problem, code,
                     "the JVM's methods will have no names, since asking it failed: %s%s",
                     strerror(-code),
                     code == -EACCES || code == -EPERM
                         ? "; run with sudo, or grant CAP_DAC_OVERRIDE, CAP_FOWNER and CAP_KILL"
                     : code == -EROFS ? "; give it a /tmp that it can write to"
                                      : "");
}

static int begin(struct name_fetch *fetch, struct error *problem)
{
    struct attachment fresh = {.fetch = fetch, .fd = -1};
    int status = judge(fetch->process, fetch->file, &fresh.flags, problem);
    if (status == -ENOTSUP)
        return status;
    snprintf(fresh.map_name, sizeof(fresh.map_name), "perf-%d.map", fetch->process->inner_pid);
    snprintf(fresh.aside_name, sizeof(fresh.aside_name), "%s.before-ringside", fresh.map_name);
    fetch->state = malloc(sizeof(fresh));
    if (!fetch->state)
        return -ENOMEM;
    memcpy(fetch->state, &fresh, sizeof(fresh));
    return 0;
}

static int refresh(struct name_fetch *fetch, struct error *problem)
{
    /* A missing flag is told first, and the JVM is asked straight after. */
    if (!fetch->state) {
        int status = begin(fetch, problem);
        return status ? status : -EAGAIN;
    }
    struct attachment *attachment = fetch->state;
    int status = 0;
    if (attachment->fd < 0)
        status = fetch_map_in_turn(attachment, problem);
    if (status) {
        uint64_t since = attachment->attach.waiting_since;
        bool is_long = since && clock_now() - since > NS_PER_SECOND;
        fetch->rest = is_long ? MIN_REST_NS : FIRST_WAIT_NS;
        return explain(status, problem);
    }
    status = perf_map_read(&attachment->map, attachment->fd, fetch->known_until, &fetch->names);
    if (status == 0)
        fetch->names.end_listing(fetch->names.context, clock_now());
    if (status != -EAGAIN) {
        close(TAKE_FD(attachment->fd));
        fetch->rest = MAX(MIN_REST_NS, (clock_now() - attachment->asked_at) * REST_FACTOR);
    }
    return status;
}

static void close_attachment(void *state)
{
    struct attachment *attachment = state;
    jvm_attach_tidy(&attachment->attach, attachment->fetch);
    /* After a request that its exit cut short, the map may be the one that the user wanted. */
    if (!attachment->flags.writes_map_at_exit ||
        process_handle_is_alive(attachment->fetch->process))
        give_way(attachment);
    cleanup_close(&attachment->fd);
    free(state);
}

static const struct name_source names = {.refresh = refresh,
                                         .close = close_attachment,
                                         .interval = 10 * NS_PER_SECOND,
                                         .wary_interval = MIN_REST_NS,
                                         .lifetime = 15 * NS_PER_SECOND,
                                         .starts_wary = true};

/* A missing flag is told of when names are first asked for. */
static enum runtime_stepping choose_stepping(const struct process_handle *process,
                                             struct runtime_file file)
{
    struct jvm_flags flags;
    if (jvm_read_flags(process, file, &flags))
        return STEP_BY_FRAME_POINTER;
    return flags.preserve_frame_pointer ? STEP_BY_FRAME_POINTER : STEP_IMPOSSIBLE;
}

const struct runtime jvm_runtime = {
    .name = "JVM",
    .export = "gHotSpotVMStructs",
    .facts_size = sizeof(struct jvm_facts),
    .detect = jvm_detect,
    .bpf_object = JVM_BPF_OBJECT,
    .language = "jvm",
    .names = &names,
    .jitdump_names = &perf_files,
    .choose_stepping = choose_stepping,
    .check = check,
};
