#include "os/command.h"

#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "os/file.h"

static int check_runnable(const char *path)
{
    struct stat status;
    if (stat(path, &status))
        return errno == EACCES ? -EACCES : -ENOENT;
    return S_ISREG(status.st_mode) && access(path, X_OK) == 0 ? 0 : -EACCES;
}

/* Looks as execvp will, so that a typing slip fails before an earlier trace is moved aside. */
static int find_command(const char *name)
{
    if (!*name || strchr(name, '/'))
        return check_runnable(name);
    const char *path = getenv("PATH");
    int result = -ENOENT;
    for (const char *at = path ? path : "/bin:/usr/bin";; at++) {
        int length = (int)strcspn(at, ":");
        AUTO_FREE char *candidate = NULL;
        if (asprintf(&candidate, "%.*s%s%s", length, at, length ? "/" : "", name) < 0)
            return -ENOMEM;
        int status = check_runnable(candidate);
        result = status == -ENOENT ? result : status;
        at += length;
        if (result == 0 || !*at)
            return result;
    }
}

static int explain(const char *name, int code, struct error *error)
{
    if (code == -ENOENT)
        return error_set(error, code, "%s: command not found", name);
    return error_set(error, -ENOEXEC, "cannot run %s: %s", name, strerror(-code));
}

static int become(const struct passwd *user)
{
    if (user->pw_uid == geteuid() && user->pw_uid == getuid())
        return 0;
    return initgroups(user->pw_name, user->pw_gid) || setgid(user->pw_gid) ||
           setuid(user->pw_uid) || setenv("HOME", user->pw_dir, true) ||
           setenv("USER", user->pw_name, true) || setenv("LOGNAME", user->pw_name, true);
}

/* Returns only after a failure. */
static void run(const struct command_options *options, const struct passwd *user)
{
    if ((!user || become(user) == 0) &&
        (!options->variable || setenv(options->variable, "1", true) == 0))
        execvp(options->arguments[0], options->arguments);
}

/* The child. If the recorder dies first, the channel closes and the command never starts. */
static _Noreturn void wait_then_exec(const struct command_options *options,
                                     const struct passwd *user, int channel)
{
    char go;
    if (file_read_all(channel, &go, 1) != 1)
        _exit(1);
    if (options->stdout_to_stderr)
        dup2(STDERR_FILENO, STDOUT_FILENO);
    run(options, user);
    int code = -errno;
    file_write_all(channel, &code, sizeof(code));
    _exit(1);
}

static int find(const struct command_options *options, const struct passwd **user,
                struct error *error)
{
    *user = options->user ? getpwnam(options->user) : NULL;
    uint64_t uid;
    if (options->user && !*user && text_parse_count(options->user, &uid) == 0 && uid < UINT32_MAX)
        *user = getpwuid((uid_t)uid);
    if (options->user && !*user)
        return error_set(error, -EINVAL, "there is no user '%s'", options->user);
    int status = find_command(options->arguments[0]);
    return status ? explain(options->arguments[0], status, error) : 0;
}

int command_check(const struct command_options *options, struct error *error)
{
    const struct passwd *user;
    return find(options, &user, error);
}

int command_become(const struct command_options *options, struct error *error)
{
    const struct passwd *user;
    int status = find(options, &user, error);
    if (status)
        return status;
    run(options, user);
    return explain(options->arguments[0], -errno, error);
}

int command_spawn(struct command *command, const struct command_options *options,
                  struct error *error)
{
    *command = (struct command){.channel = -1, .name = options->arguments[0]};
    const struct passwd *user;
    int status = find(options, &user, error);
    if (status)
        return status;

    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return error_system(error, -errno, "start the command");
    AUTO_CLOSE int ours = ends[0];
    AUTO_CLOSE int theirs = ends[1];
    pid_t pid = fork();
    if (pid < 0)
        return error_system(error, -errno, "start the command");
    if (pid == 0) {
        close(ours);
        wait_then_exec(options, user, theirs);
    }
    /* If our parent had SIGCHLD ignored, the command's status would be thrown away. */
    signal(SIGCHLD, SIG_DFL);
    command->pid = pid;
    command->channel = TAKE_FD(ours);
    return 0;
}

int command_release(struct command *command, struct error *error)
{
    AUTO_CLOSE int channel = TAKE_FD(command->channel);
    int code;
    if (send(channel, "", 1, MSG_NOSIGNAL) != 1 ||
        file_read_all(channel, &code, sizeof(code)) != sizeof(code))
        return 0;
    waitpid(command->pid, NULL, 0);
    command->pid = 0;
    return explain(command->name, code, error);
}

void command_abandon(struct command *command)
{
    if (command->pid == 0 || command->channel < 0)
        return;
    close(TAKE_FD(command->channel));
    waitpid(command->pid, NULL, 0);
    command->pid = 0;
}

bool command_reap(struct command *command, int *status)
{
    int raw;
    if (command->pid && waitpid(command->pid, &raw, WNOHANG) == command->pid) {
        *status = WIFSIGNALED(raw) ? 128 + WTERMSIG(raw) : WEXITSTATUS(raw);
        command->pid = 0;
    }
    return command->pid == 0;
}
