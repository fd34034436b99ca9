#include "cli/commands/top_source.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "cli/cli.h"
#include "os/file.h"

static _Noreturn void record(char **arguments, int output, int messages, pid_t parent)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent ||
        dup2(output, STDOUT_FILENO) < 0 || dup2(messages, STDERR_FILENO) < 0)
        _exit(EXIT_FAILED);
    int count = 0;
    while (arguments[count])
        count++;
    _exit(cli_record(count, arguments));
}

int top_source_start(struct top_source *source, char **arguments, struct error *error)
{
    AUTO_CLOSE int messages = file_from_memory(NULL, 0);
    int ends[2];
    if (messages < 0 || pipe2(ends, O_CLOEXEC))
        return error_system(error, messages < 0 ? messages : -errno, "start the recording");
    AUTO_CLOSE int input = ends[0];
    AUTO_CLOSE int output = ends[1];
    signal(SIGCHLD, SIG_DFL);
    pid_t parent = getpid();
    pid_t pid = fork();
    if (pid < 0)
        return error_system(error, -errno, "start the recording");
    if (pid == 0) {
        close(input);
        record(arguments, output, messages, parent);
    }
    *source = (struct top_source){pid, TAKE_FD(input), TAKE_FD(messages)};
    return 0;
}

int top_source_finish(struct top_source *source)
{
    kill(source->pid, SIGTERM);
    /* Its last words to the pipe must find a reader, or it would report a failure. */
    char block[4096];
    while (file_read_all(source->trace, block, sizeof(block)) > 0)
        continue;
    int status = 0;
    while (waitpid(source->pid, &status, 0) < 0 && errno == EINTR)
        continue;
    lseek(source->messages, 0, SEEK_SET);
    for (ssize_t size; (size = file_read_all(source->messages, block, sizeof(block))) > 0;)
        fwrite(block, 1, (size_t)size, stderr);
    close(source->trace);
    close(source->messages);
    if (WIFEXITED(status))
        return WEXITSTATUS(status);
    struct error error;
    error_format(&error, "the recorder was ended by a signal: %s", strsignal(WTERMSIG(status)));
    return cli_fail(&error);
}
