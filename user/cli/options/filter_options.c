#include "cli/options/filter_options.h"

#include "analysis/focus.h"
#include "base/cleanup.h"
#include "base/text.h"

enum {
    OPTION_THREAD = 0x2c0,
    OPTION_CONTAINER,
    OPTION_POD,
    OPTION_WHERE,
    OPTION_FOCUS,
    OPTION_IGNORE,
    OPTION_FRAMES,
};

static const struct argp_option options[] = {
    {"thread", OPTION_THREAD, "THREAD", 0,
     "Only threads with this name or id, or a name like 'worker-*'; may be repeated", 0},
    {"comms", OPTION_THREAD, "THREAD", OPTION_HIDDEN, NULL, 0},
    {"container", OPTION_CONTAINER, "CONTAINER", 0,
     "Only the container with this name, or whose id starts with these 6 or more digits; may be "
     "repeated",
     0},
    {"pod", OPTION_POD, "POD", 0, "Only this pod: NAME, or NAMESPACE/NAME; may be repeated", 0},
    {"where", OPTION_WHERE, "LABEL", 0,
     "Only tasks and threads with this label, as KEY=VALUE or KEY. If repeated, each KEY must "
     "have one of its values",
     0},
    {"focus", OPTION_FOCUS, "REGEX", 0,
     "Only stacks that have a function whose name matches; may be repeated", 0},
    {"ignore", OPTION_IGNORE, "REGEX", 0, "Leave out the stacks that have one; may be repeated", 0},
    {"frames", OPTION_FRAMES, "WHICH", 0,
     "all; user, without the kernel's; or runtime, only those of interpreters and JITs where a "
     "stack has any",
     0},
    {0},
};

static void add_name(struct filter_names *list, const char *option, const char *name)
{
    if (array_push(&list->names, name))
        cli_usage_error("%s was given too many values", option);
}

static void add_label(struct filter_names *labels, const char *label)
{
    if (strcspn(label, "=") == 0)
        cli_usage_error("--where takes KEY or KEY=VALUE, not '%s'", label);
    add_name(labels, "--where", label);
}

const char *filter_parse_name(const char *option, const char *text)
{
    if (!*text)
        cli_usage_error("%s takes a name, and this one is empty", option);
    return text;
}

static void add_thread(struct filter_names *threads, const char *text)
{
    add_name(threads, "--thread", filter_parse_name("--thread", text));
    bool is_name = text[strspn(text, "0123456789, \t\r\n")] && !strpbrk(text, "*?|^$\\[");
    if (is_name && strlen(text) > NAMES_THREAD_LENGTH)
        log_notice("the kernel keeps %d bytes of a thread's name, so this takes every '%.*s'",
                   NAMES_THREAD_LENGTH, (int)text_cut_length(text, NAMES_THREAD_LENGTH), text);
}

/* No container's or pod's name has a comma or a space, so `docker ps -q` can give several. */
static void add_names(struct filter_names *list, const char *option, char *text)
{
    static const char separators[] = ", \t\r\n";
    filter_parse_name(option, text + strspn(text, separators));
    char *rest;
    for (char *name = strtok_r(text, separators, &rest); name;
         name = strtok_r(NULL, separators, &rest))
        add_name(list, option, name);
}

static void add_pattern(struct filter_names *list, const char *option, char *text)
{
    struct error error;
    text = text_trim(text);
    cli_check_usage(focus_check(option, text, &error), &error);
    add_name(list, option, text);
}

static void set_frames(struct profile_filter *filter, const char *name)
{
    enum frames_shown frames = frames_by_name(name);
    if (frames == FRAMES_COUNT)
        cli_usage_error("--frames takes " FRAMES_CHOICES ", not '%s'", name);
    if (filter->has_frames && filter->frames != frames)
        cli_usage_error("--frames is given twice, with different values; choose one");
    filter->frames = frames;
    filter->has_frames = true;
}

char *filter_next_id(struct argp_state *state)
{
    if (state->next >= state->argc)
        return NULL;
    char *word = state->argv[state->next];
    CLEANUP(pid_list_deinit) struct pid_list ids = {0};
    if (pid_list_parse(&ids, word) || access(word, F_OK) == 0)
        return NULL;
    state->next++;
    return word;
}

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
    static struct profile_filter lists;
    struct profile_filter *filter = state->input;
    switch (key) {
    case ARGP_KEY_INIT:
        lists.threads.names.count = lists.containers.names.count = lists.pods.names.count = 0;
        lists.labels.names.count = lists.focus.names.count = lists.ignore.names.count = 0;
        return 0;
    case OPTION_THREAD:
        for (; argument; argument = filter_next_id(state))
            add_thread(&lists.threads, argument);
        filter->threads = lists.threads;
        return 0;
    case OPTION_CONTAINER:
        add_names(&lists.containers, "--container", argument);
        filter->containers = lists.containers;
        return 0;
    case OPTION_POD:
        add_names(&lists.pods, "--pod", argument);
        filter->pods = lists.pods;
        return 0;
    case OPTION_WHERE:
        add_label(&lists.labels, argument);
        filter->labels = lists.labels;
        return 0;
    case OPTION_FOCUS:
        add_pattern(&lists.focus, "--focus", argument);
        filter->focus = lists.focus;
        return 0;
    case OPTION_IGNORE:
        add_pattern(&lists.ignore, "--ignore", argument);
        filter->ignore = lists.ignore;
        return 0;
    case OPTION_FRAMES:
        set_frames(filter, argument);
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

const struct argp filter_parser = {.options = options, .parser = parse_option};
