/*
 * Takes the recorder's signals, and sees to it that its command, if any, gets each of them once.
 *
 * A signal is held for a moment. If the witness gets the same one meanwhile, then so did the
 * command, and it is dropped. If not, it is passed on. The wait is for senders that go from process
 * to process, as systemd does, or that signal their child and then its group, as timeout(1) does.
 * The relay also reaps every child, and stops the recorder when Ctrl-Z has stopped the command.
 *
 *     init     right after command_spawn. Until `catch`, signals act as on any process
 *     catch    before the trace begins, and so before command_release
 *     service  when a source is readable, when relay_due comes, and a few times a second
 *
 * Zeroed is safe to deinit. It borrows the command. The main thread's.
 */
#pragma once

#include <poll.h>
#include <signal.h>

#include "base/array.h"
#include "os/witness.h"

#define RELAY_SOURCES 2

struct held_signal {
    int number;
    int code; /* as in siginfo_t */
    union sigval value;
    uint64_t due;
};

/* The witness's latest report of one signal. */
struct sighting {
    uint64_t until; /* when it stops counting */
    struct witness_report report;
    long awaited; /* how many more of that signal the witness has had than the recorder */
};

struct relay {
    struct command *command; /* NULL before init */
    int signals;
    struct witness witness;
    bool apart;                     /* the command has left our process group */
    unsigned moves;                 /* of the witness, which it has yet to confirm */
    ARRAY(struct held_signal) held; /* oldest first */
    struct sighting sightings[NSIG];
    uint64_t asked_at; /* 0 unless the witness owes an answer */
    int stop_signal;   /* one that we got, and have not yet obeyed; or 0 */
    uint64_t stop_expires_at;
};

/* The command's pid is 0 if there is none; else `arguments` are its own, at the end of our argv. */
int relay_init(struct relay *relay, struct command *command, char **arguments);
void relay_deinit(struct relay *relay);

/*
 * From now on no signal that can be caught ends this process. While there is a command, job control
 * stops this process only along with it.
 */
int relay_catch(struct relay *relay);

void relay_sources(const struct relay *relay, struct pollfd sources[RELAY_SOURCES]);
uint64_t relay_due(const struct relay *relay);
/* Gives the signals that have come from outside since the last call. */
void relay_service(struct relay *relay, sigset_t *received);

/* Ends this process by the signal. Returns only in a container's first process, which is immune. */
void relay_die_of(int number);
