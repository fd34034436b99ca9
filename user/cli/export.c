/* ringside export */
#include "export/export.h"

#include <errno.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "cli/selection.h"
#include "os/output.h"

struct export_options {
    struct selection selection;
    const struct export_format *format;
    const char *output;
};

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
    struct export_options *options = state->input;
    struct error error;
    switch (key) {
    case ARGP_KEY_INIT:
        state->child_inputs[0] = &options->selection;
        return 0;
    case 'f':
        options->format = export_find_format(argument, &error);
        if (!options->format)
            cli_usage_error("%s", error.text);
        return 0;
    case 'o':
        options->output = argument;
        return 0;
    case ARGP_KEY_END:
        if (!options->format)
            cli_usage_error("export needs a format, such as --format folded");
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

static const struct argp_option option_list[] = {
    {"format", 'f', "FORMAT", 0, "folded", 0},
    {"output", 'o', "OUT", 0, "Where to write (standard output)", 0},
    {0},
};

static const struct argp parser = {
    .options = option_list,
    .parser = parse_option,
    .doc = "Write a trace in another tool's format. FILE is " DEFAULT_TRACE
           " unless given; - is standard input.\vExample:\n  ringside export --format folded -o "
           "profile.folded",
    .children = (const struct argp_child[]){{.argp = &selection_parser}, {0}},
};

static bool is_same_file(const char *left, const char *right)
{
    struct stat a;
    struct stat b;
    return stat(left, &a) == 0 && stat(right, &b) == 0 && S_ISREG(a.st_mode) &&
           a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

int cli_export(int argc, char **argv)
{
    struct export_options options = {.output = "-"};
    cli_parse(&parser, argc, argv, &options);
    if (is_same_file(options.output, options.selection.path))
        cli_usage_error("%s is the trace itself; choose another file with -o", options.output);
    CLEANUP(profile_deinit) struct profile profile = {0};
    if (selection_load(&options.selection, &profile))
        return EXIT_FAILED;

    struct error error;
    int fd = output_open(options.output, OUTPUT_RESULT, &error);
    if (fd < 0)
        return cli_fail(&error);
    AUTO_FCLOSE FILE *out = fdopen(fd, "w");
    int status = out ? options.format->write(&profile, options.selection.measure, out) : -errno;
    if (status) {
        error_system(&error, status, "export the trace");
        return cli_fail(&error);
    }
    return selection_finish(&profile.summary.progress, TAKE(out),
                            strcmp(options.output, "-") ? options.output : "the export");
}
