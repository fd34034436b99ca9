#include "os/witness.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/array.h"
#include "base/cleanup.h"

#define NAME "witness"

/*
 * `pkill ringside` is aimed at the recorder alone, so it must miss the witness. `pkill -f COMMAND`
 * hits the recorder and the command, so it must hit the witness too. Therefore the name takes the
 * place of the recorder's own words in the command line, and the command's words stay.
 */
static void take_name(char **arguments)
{
    prctl(PR_SET_NAME, NAME);
    size_t room = (size_t)(arguments[0] - program_invocation_name);
    memset(program_invocation_name, 0, room);
    snprintf(program_invocation_name, room, NAME);
}

static void tell(int channel, struct witness_report report)
{
    if (send(channel, &report, sizeof(report), MSG_NOSIGNAL) < 0)
        _exit(0);
}

static _Noreturn void watch(int channel, int signals)
{
    for (;;) {
        struct pollfd sources[] = {{.fd = channel, .events = POLLIN},
                                   {.fd = signals, .events = POLLIN}};
        poll(sources, COUNT_OF(sources), -1);
        uint8_t question;
        ssize_t asked = recv(channel, &question, 1, MSG_DONTWAIT);
        if (asked == 0 || (asked < 0 && errno != EAGAIN))
            _exit(0);
        for (struct signalfd_siginfo got; read(signals, &got, sizeof(got)) == sizeof(got);)
            tell(channel,
                 (struct witness_report){(int)got.ssi_signo, (pid_t)got.ssi_pid, got.ssi_code});
        if (asked > 0)
            tell(channel, (struct witness_report){.code = question});
    }
}

int witness_start(struct witness *witness, const struct command *command, char **arguments)
{
    sigset_t all;
    sigfillset(&all);
    /* It gives the signals of whichever process reads it. */
    AUTO_CLOSE int signals = signalfd(-1, &all, SFD_CLOEXEC | SFD_NONBLOCK);
    int ends[2];
    if (signals < 0 || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
        return -errno;
    AUTO_CLOSE int ours = ends[0];
    AUTO_CLOSE int theirs = ends[1];

    sigset_t before;
    sigprocmask(SIG_SETMASK, &all, &before);
    pid_t pid = fork();
    if (pid == 0) {
        close(ours);
        close(command->channel);
        take_name(arguments);
        watch(theirs, signals);
    }
    int status = pid < 0 ? -errno : 0;
    sigprocmask(SIG_SETMASK, &before, NULL);
    if (status == 0)
        *witness = (struct witness){pid, TAKE_FD(ours)};
    return status;
}

void witness_deinit(struct witness *witness)
{
    if (!witness->pid)
        return;
    kill(witness->pid, SIGKILL);
    waitpid(witness->pid, NULL, 0);
    close(witness->channel);
    *witness = (struct witness){0};
}

void witness_ask(const struct witness *witness, uint8_t question)
{
    send(witness->channel, &question, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
}

bool witness_read(const struct witness *witness, struct witness_report *report)
{
    return witness->pid &&
           recv(witness->channel, report, sizeof(*report), MSG_DONTWAIT) == sizeof(*report);
}
