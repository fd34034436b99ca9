#include "cli/commands/endings.h"

#include <string.h>
#include <unistd.h>

#include "base/numbers.h"
#include "cli/cli.h"
#include "os/clock.h"
#include "os/file.h"

/* One Ctrl-C can arrive twice, by way of sudo; a later one means that the user gives up waiting. */
#define REPEAT_SIGNAL_NS NS_PER_SECOND

static bool asks_us_to_end(const struct endings *endings, int number)
{
    /* A script's background jobs ignore SIGINT, and are stopped with it all the same. */
    if (number == SIGINT || number == SIGTERM)
        return true;
    /* Under nohup, a hang-up is to change nothing. */
    struct sigaction action;
    if (sigaction(number, NULL, &action) || action.sa_handler == SIG_IGN)
        return false;
    if (endings->has_command)
        return number == SIGHUP || number == SIGQUIT;
    return number != SIGCHLD && number != SIGCONT && number != SIGURG && number != SIGWINCH;
}

static void take_request(struct endings *endings)
{
    uint64_t now = clock_now();
    if (!endings->asked_at)
        endings->asked_at = now;
    if (endings->closing_at && now - MAX(endings->asked_at, endings->closing_at) > REPEAT_SIGNAL_NS)
        endings->gave_up = true;
}

void endings_take(struct endings *endings, const sigset_t *received)
{
    sigorset(&endings->received, &endings->received, received);
    for (int number = 1; number < NSIG; number++)
        if (sigismember(received, number) == 1 && asks_us_to_end(endings, number))
            take_request(endings);
}

static uint64_t interruptible_from;
static struct error farewell;

/* What comes sooner was sent to end the recording. */
static void interrupt(int number __attribute__((unused)))
{
    if (clock_now() < interruptible_from)
        return;
    file_write_all(STDERR_FILENO, farewell.text, strlen(farewell.text));
    _exit(EXIT_FAILED);
}

void endings_allow_interruption(const char *trace)
{
    interruptible_from = clock_now() + REPEAT_SIGNAL_NS;
    snprintf(farewell.text, sizeof(farewell.text),
             "ringside: gave up on the export; the recording is kept as %.400s\n", trace);
    struct sigaction action = {.sa_handler = interrupt, .sa_flags = SA_RESTART};
    sigemptyset(&action.sa_mask);
    sigaddset(&action.sa_mask, SIGINT);
    sigaddset(&action.sa_mask, SIGTERM);
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    sigprocmask(SIG_UNBLOCK, &action.sa_mask, NULL);
}
