#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/array.h"
#include "cli/cli.h"
#include "os/library.h"
#include "trace/codec.h"

static const struct {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *purpose;
    bool bears_shortage; /* it has a recording or a terminal to look after */
} commands[] = {
    {"record", cli_record, "sample a command, processes, a cgroup or the whole system", true},
    {"report", cli_report, "show where the time went", false},
    {"annotate", cli_annotate, "show a function's hot lines and instructions", false},
    {"top", cli_top, "watch the hottest functions live", true},
    {"diff", cli_diff, "show what changed between two traces", false},
    {"export", cli_export, "write a trace in another tool's format", false},
    {"info", cli_info, "show what a trace holds, and what it lost", false},
    {"dump", cli_dump, "print every record as JSON", false},
    {"snapshot", cli_snapshot, "show what every thread of a process is doing now", false},
    {"suspend", cli_suspend, "hold all threads of a process, then resume them", false},
    {"daemon", cli_daemon, "stay on, and run several recordings", true},
    {"ctl", cli_ctl, "steer the daemon", false},
    {"doctor", cli_doctor, "check that this machine can record", false},
};

static void print_help(FILE *out)
{
    fputs("Usage: ringside COMMAND [OPTION...]\n\nA sampling profiler: whole, named stacks of "
          "unprepared programs.\n\n",
          out);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(out, "  %-10s%s\n", commands[i].name, commands[i].purpose);
    fputs("\nExample:\n  sudo ringside record -- xz -k big.tar && ringside report\n\nEach command "
          "has --help.\n",
          out);
}

/* If one of the three were closed, a trace could take its number and get our messages. */
static void fill_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", O_RDONLY | O_CLOEXEC);
}

static void do_nothing(int signal __attribute__((unused)))
{
}

/* A write past `ulimit -f` is to fail like any other. Unlike SIG_IGN, no command inherits this. */
static void survive_size_limit(void)
{
    if (signal(SIGXFSZ, do_nothing) == SIG_IGN)
        signal(SIGXFSZ, SIG_IGN);
}

int main(int argc, char **argv)
{
    fill_standard_descriptors();
    survive_size_limit();
    library_init();
    if (argc < 2) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    bool help = strcmp(argv[1], "help") == 0;
    if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0 || (help && argc == 2)) {
        print_help(stdout);
        return cli_close_output(stdout, "the help");
    }
    if (strcmp(argv[1], "--version") == 0) {
        printf("ringside " RINGSIDE_VERSION "\ntrace format %d\n", TRACE_VERSION);
        return cli_close_output(stdout, "the version");
    }
    char **arguments = help ? (char *[]){argv[2], "--help", NULL} : argv + 1;
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(arguments[0], commands[i].name) != 0)
            continue;
        cli_prepare_for_shortage(commands[i].bears_shortage);
        cli_keep_command(argc, argv);
        return commands[i].run(help ? 2 : argc - 1, arguments);
    }
    cli_usage_error("there is no command '%s'; see `ringside --help`", arguments[0]);
}
