#include "os/relay.h"

#include <errno.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "os/clock.h"

/* How long a sender that began with us has to reach the witness. */
#define HOLD_NS (200 * NS_PER_MS)
/* How long a sender that began with the witness has to reach us. */
#define SIGHTING_NS NS_PER_SECOND
/* How long a command has to obey a stop signal. A later stop is by someone who aims at it alone. */
#define STOP_NS (2 * NS_PER_SECOND)

enum question {
    QUESTION_DUE,   /* its answer releases the signals that were due */
    QUESTION_MOVED, /* the reports before its answer may be from the wrong process group */
};

static const int stop_signals[] = {SIGTSTP, SIGTTIN, SIGTTOU};

static bool is_stop(int number)
{
    return number == SIGTSTP || number == SIGTTIN || number == SIGTTOU;
}

static sigset_t set_of(const int *numbers, size_t count)
{
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < count; i++)
        sigaddset(&set, numbers[i]);
    return set;
}

static void mask_stops(int how)
{
    sigset_t stops = set_of(stop_signals, COUNT_OF(stop_signals));
    sigprocmask(how, &stops, NULL);
}

static void exit_at_once(int number)
{
    _exit(128 + number);
}

/* The kernel drops a signal to a container's first process unless it is handled or blocked. */
static void become_mortal(void)
{
    static const int endings[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (signal(endings[i], exit_at_once) == SIG_IGN)
            signal(endings[i], SIG_IGN);
}

int relay_init(struct relay *relay, struct command *command, char **arguments)
{
    *relay = (struct relay){.command = command, .signals = -1};
    if (getpid() == 1)
        become_mortal();
    return command->pid ? witness_start(&relay->witness, command, arguments) : 0;
}

void relay_deinit(struct relay *relay)
{
    if (!relay->command)
        return;
    witness_deinit(&relay->witness);
    cleanup_close(&relay->signals);
    array_free(&relay->held);
    relay->command = NULL;
}

int relay_catch(struct relay *relay)
{
    sigset_t caught;
    sigfillset(&caught);
    relay->signals = signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK);
    if (relay->signals < 0)
        return -errno;
    sigprocmask(SIG_BLOCK, &caught, NULL);
    if (!relay->command->pid)
        mask_stops(SIG_UNBLOCK);
    return 0;
}

void relay_sources(const struct relay *relay, struct pollfd sources[RELAY_SOURCES])
{
    const struct witness *witness = &relay->witness;
    sources[0] = (struct pollfd){.fd = relay->signals, .events = POLLIN};
    sources[1] = (struct pollfd){.fd = witness->pid ? witness->channel : -1, .events = POLLIN};
}

uint64_t relay_due(const struct relay *relay)
{
    return relay->held.count && !relay->asked_at ? relay->held.items[0].due : UINT64_MAX;
}

static void reap(struct relay *relay)
{
    struct command *command = relay->command;
    int status;
    /* Any other child is an orphan, which a container's first process inherits. */
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED)) > 0;) {
        if (pid == command->pid) {
            command_take_status(command, status);
        } else if (pid == relay->witness.pid && WIFSTOPPED(status)) {
            kill(pid, SIGCONT);
        } else if (pid == relay->witness.pid && !WIFCONTINUED(status)) {
            close(relay->witness.channel);
            relay->witness = (struct witness){0};
            relay->asked_at = 0;
        }
    }
}

/* Returns how many there were. */
static size_t drop_held(struct relay *relay, int number)
{
    size_t before = relay->held.count;
    size_t kept = 0;
    array_for_each(held, &relay->held)
        if (held->number != number)
            relay->held.items[kept++] = *held;
    relay->held.count = kept;
    return before - kept;
}

/* As in the kernel, a SIGCONT cancels the stop signals that are pending, and they cancel it. */
static void note_job_control(struct relay *relay, int number)
{
    if (is_stop(number)) {
        relay->stop_signal = number;
        relay->stop_expires_at = clock_now() + STOP_NS;
        drop_held(relay, SIGCONT);
    } else if (number == SIGCONT) {
        relay->stop_signal = 0;
        for (size_t i = 0; i < COUNT_OF(stop_signals); i++)
            drop_held(relay, stop_signals[i]);
    }
}

static void pass_on(const struct relay *relay, const struct held_signal *held)
{
    pid_t pid = relay->command->pid;
    /* What the terminal sends is for a whole job, and so is the SIGCONT that undoes a Ctrl-Z. */
    bool for_job = held->code == SI_KERNEL || held->number == SIGCONT;
    if (held->code == SI_QUEUE)
        sigqueue(pid, held->number, held->value);
    else
        kill(for_job && getpgid(pid) == pid ? -pid : pid, held->number);
}

/* Whether the witness told of this signal before it reached us. */
static bool was_sighted(struct relay *relay, int number, pid_t sender)
{
    struct sighting *sighting = &relay->sightings[number];
    if (!sighting->until)
        return false;
    /* A parent such as sudo, which was among those signalled, passes its own copy on to us. */
    const struct witness_report *seen = &sighting->report;
    if (sender == getppid() && sender != seen->sender && seen->code != SI_KERNEL)
        return true;
    if (sighting->awaited <= 0)
        return false;
    sighting->awaited--;
    return true;
}

static void hold(struct relay *relay, const struct signalfd_siginfo *got)
{
    int number = (int)got->ssi_signo;
    pid_t sender = (pid_t)got->ssi_pid;
    note_job_control(relay, number);
    /* What the command sends to its parent is not meant for itself. */
    if (sender == relay->command->pid || was_sighted(relay, number, sender))
        return;
    /* If the witness was killed, the best guess is that the terminal has reached the command. */
    if (!relay->witness.pid && !relay->apart && got->ssi_code == SI_KERNEL)
        return;
    struct held_signal held = {number, got->ssi_code, .due = clock_now() + HOLD_NS};
    memcpy(&held.value, &got->ssi_ptr, sizeof(held.value));
    if (array_push(&relay->held, held))
        pass_on(relay, &held);
}

/* News of our children, our limit on CPU time, or the SIGPIPE or SIGXFSZ of a write of ours. */
static bool is_our_own(const struct signalfd_siginfo *got)
{
    if (got->ssi_signo == SIGCHLD || got->ssi_signo == SIGXCPU)
        return got->ssi_code > 0;
    return (pid_t)got->ssi_pid == getpid();
}

static void read_signals(struct relay *relay, sigset_t *received)
{
    for (struct signalfd_siginfo got; read(relay->signals, &got, sizeof(got)) == sizeof(got);) {
        if (is_our_own(&got))
            continue;
        sigaddset(received, (int)got.ssi_signo);
        if (relay->command->pid)
            hold(relay, &got);
    }
}

static void take_sighting(struct relay *relay, struct witness_report report)
{
    if (relay->moves || report.sender == getpid() || report.sender == relay->command->pid)
        return;
    struct sighting *sighting = &relay->sightings[report.signal];
    sighting->until = clock_now() + SIGHTING_NS;
    sighting->report = report;
    sighting->awaited += 1 - (long)drop_held(relay, report.signal);
}

static void pass_on_until(struct relay *relay, uint64_t time)
{
    size_t kept = 0;
    array_for_each(held, &relay->held) {
        if (held->due <= time)
            pass_on(relay, held);
        else
            relay->held.items[kept++] = *held;
    }
    relay->held.count = kept;
}

/*
 * A command that leaves our process group, as timeout(1) does, no longer gets that group's signals,
 * so the witness leaves too.
 */
static void keep_witness_beside_command(struct relay *relay)
{
    bool apart = getpgid(relay->command->pid) != getpgrp();
    if (apart == relay->apart)
        return;
    relay->apart = apart;
    if (!relay->witness.pid)
        return;
    setpgid(relay->witness.pid, apart ? 0 : getpgrp());
    witness_ask(&relay->witness, QUESTION_MOVED);
    relay->moves++;
}

static void hear_witness(struct relay *relay, sigset_t *received)
{
    for (struct witness_report report; witness_read(&relay->witness, &report);) {
        /* First, so that our own copy of a group's signal is there to be dropped. */
        read_signals(relay, received);
        keep_witness_beside_command(relay);
        if (report.signal) {
            take_sighting(relay, report);
        } else if (report.code == QUESTION_MOVED) {
            relay->moves--;
        } else {
            pass_on_until(relay, relay->asked_at);
            relay->asked_at = 0;
        }
    }
}

/* Only after our own signals are read: however late we run, those then find their sightings. */
static void forget_sightings(struct relay *relay, uint64_t now)
{
    for (size_t i = 0; i < COUNT_OF(relay->sightings); i++)
        if (relay->sightings[i].until <= now)
            relay->sightings[i] = (struct sighting){0};
}

/* On a busy machine the witness may not have run yet, so its silence proves nothing. */
static void ask_if_due(struct relay *relay, uint64_t now)
{
    if (now < relay_due(relay))
        return;
    if (!relay->witness.pid) {
        pass_on_until(relay, now);
        return;
    }
    relay->asked_at = now;
    witness_ask(&relay->witness, QUESTION_DUE);
}

/* The shell sees only us. Returns once we are continued. */
static void stop_with_command(struct relay *relay)
{
    int number = relay->stop_signal;
    relay->stop_signal = 0;
    signal(number, SIG_DFL);
    /* It stays pending while it is blocked, and any SIGCONT from here on cancels it. */
    raise(number);
    reap(relay);
    if (!relay->command->stopped) {
        sigset_t raised = set_of(&number, 1);
        sigtimedwait(&raised, NULL, &(struct timespec){0});
        return;
    }
    mask_stops(SIG_UNBLOCK);
    mask_stops(SIG_BLOCK);
}

void relay_service(struct relay *relay, sigset_t *received)
{
    sigemptyset(received);
    uint64_t now = clock_now();
    read_signals(relay, received);
    reap(relay);
    if (!relay->command->pid) {
        /* What ended the command may have reached us only now. */
        read_signals(relay, received);
        witness_deinit(&relay->witness);
        relay->held.count = 0;
        mask_stops(SIG_UNBLOCK);
        return;
    }
    forget_sightings(relay, now);
    keep_witness_beside_command(relay);
    hear_witness(relay, received);
    ask_if_due(relay, now);
    /* hear_witness may have read the SIGCHLD that would have woken the caller. */
    reap(relay);
    if (relay->stop_signal && relay->command->stopped && relay->held.count == 0)
        stop_with_command(relay);
    else if (now > relay->stop_expires_at && relay->held.count == 0)
        relay->stop_signal = 0;
}

void relay_die_of(int number)
{
    sigset_t only = set_of(&number, 1);
    signal(number, SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    raise(number);
}
