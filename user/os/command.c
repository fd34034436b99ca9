#include "os/command.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "os/file.h"
#include "os/identity.h"

/* The kernel reads this much of a script's first line. */
#define SCRIPT_HEAD_SIZE 256

static int check_runnable(const char *path)
{
    struct stat status;
    if (stat(path, &status))
        return errno == EACCES ? -EACCES : -ENOENT;
    return S_ISREG(status.st_mode) && access(path, X_OK) == 0 ? 0 : -EACCES;
}

static int explain(const char *name, int code, struct error *error)
{
    if (code == -ENOENT)
        return error_set(error, code, "%s: command not found", name);
    return error_set(error, -ENOEXEC, "cannot run %s: %s", name, strerror(-code));
}

/* For a script whose interpreter is missing, exec says only that there is no such file. */
static int check_interpreter(const char *path, struct error *error)
{
    char head[SCRIPT_HEAD_SIZE + 1] = {0};
    AUTO_CLOSE int fd = file_open_regular(-1, path);
    if (fd < 0 || file_read_all(fd, head, SCRIPT_HEAD_SIZE) < 0 || strncmp(head, "#!", 2) != 0)
        return 0;
    char *interpreter = head + 2 + strspn(head + 2, " \t");
    interpreter[strcspn(interpreter, " \t\n")] = '\0';
    if (!*interpreter || check_runnable(interpreter) != -ENOENT)
        return 0;
    if (strchr(interpreter, '\r'))
        return error_set(error, -ENOENT, "cannot run %s: its first line ends in a carriage return",
                         path);
    return error_set(error, -ENOENT, "cannot run %s: there is no interpreter %s", path,
                     interpreter);
}

/* Looks as execvp will, so that a typing slip fails before anything is started or replaced. */
static int find_command(const char *name, struct error *error)
{
    if (!*name || strchr(name, '/')) {
        int status = check_runnable(name);
        return status ? explain(name, status, error) : check_interpreter(name, error);
    }
    const char *path = getenv("PATH");
    int result = explain(name, -ENOENT, error);
    for (const char *at = path ? path : "/bin:/usr/bin";; at++) {
        int length = (int)strcspn(at, ":");
        AUTO_FREE char *candidate = NULL;
        if (asprintf(&candidate, "%.*s%s%s", length, at, length ? "/" : "", name) < 0)
            return explain(name, -ENOMEM, error);
        int status = check_runnable(candidate);
        if (status == 0)
            result = check_interpreter(candidate, error);
        else if (status != -ENOENT)
            result = explain(name, status, error);
        at += length;
        if (result == 0 || !*at)
            return result;
    }
}

/* Returns only after a failure. */
static int run(const struct command_options *options, const struct identity *user)
{
    int status = options->user ? identity_assume(user) : 0;
    if (status)
        return status;
    if (options->variable && setenv(options->variable, "1", true))
        return -errno;
    execvp(options->arguments[0], options->arguments);
    return -errno;
}

/* The child. If the recorder dies first, the channel closes and the command never starts. */
static _Noreturn void wait_then_exec(const struct command_options *options,
                                     const struct identity *user, int channel)
{
    char go;
    if (file_read_all(channel, &go, 1) != 1)
        _exit(1);
    if (options->stdout_to_stderr)
        dup2(STDERR_FILENO, STDOUT_FILENO);
    int code = run(options, user);
    file_write_all(channel, &code, sizeof(code));
    _exit(1);
}

static int find(const struct command_options *options, struct identity *user, struct error *error)
{
    int status = options->user ? identity_find(user, options->user, error) : 0;
    return status ? status : find_command(options->arguments[0], error);
}

int command_check(const struct command_options *options, struct error *error)
{
    struct identity user;
    return find(options, &user, error);
}

int command_become(const struct command_options *options, struct error *error)
{
    struct identity user;
    int status = find(options, &user, error);
    if (status)
        return status;
    return explain(options->arguments[0], run(options, &user), error);
}

int command_spawn(struct command *command, const struct command_options *options,
                  struct error *error)
{
    *command = (struct command){.channel = -1, .name = options->arguments[0]};
    struct identity user;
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
        wait_then_exec(options, &user, theirs);
    }
    /* If our parent had SIGCHLD ignored, the command's status would be thrown away. */
    signal(SIGCHLD, SIG_DFL);
    command->pid = pid;
    command->channel = TAKE_FD(ours);
    return 0;
}

static void wait_for_end(struct command *command)
{
    waitpid(command->pid, &command->status, 0);
    command->pid = 0;
}

/* If Ctrl-Z stopped the child before its exec, and not us, we would wait for it for ever. */
static void wait_stoppably(int channel)
{
    sigset_t mask;
    sigprocmask(SIG_SETMASK, NULL, &mask);
    sigdelset(&mask, SIGTSTP);
    sigdelset(&mask, SIGTTIN);
    sigdelset(&mask, SIGTTOU);
    ppoll(&(struct pollfd){.fd = channel, .events = POLLIN}, 1, NULL, &mask);
}

int command_release(struct command *command, struct error *error)
{
    AUTO_CLOSE int channel = TAKE_FD(command->channel);
    if (send(channel, "", 1, MSG_NOSIGNAL) != 1) {
        shutdown(channel, SHUT_RDWR);
        wait_for_end(command);
        return error_set(error, -EINTR, "%s was ended before it could start", command->name);
    }
    wait_stoppably(channel);
    int code;
    if (file_read_all(channel, &code, sizeof(code)) != sizeof(code))
        return 0;
    wait_for_end(command);
    return explain(command->name, code, error);
}

void command_abandon(struct command *command)
{
    if (command->pid == 0 || command->channel < 0)
        return;
    close(TAKE_FD(command->channel));
    wait_for_end(command);
}

void command_take_status(struct command *command, int status)
{
    command->stopped = WIFSTOPPED(status);
    if (!WIFEXITED(status) && !WIFSIGNALED(status))
        return;
    command->status = status;
    command->pid = 0;
}

int command_fatal_signal(const struct command *command)
{
    return WIFSIGNALED(command->status) ? WTERMSIG(command->status) : 0;
}

int command_exit_status(const struct command *command)
{
    int number = command_fatal_signal(command);
    return number ? 128 + number : WEXITSTATUS(command->status);
}
