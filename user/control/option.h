/*
 * The one description of an option. The command line, the RINGSIDE_ variables, the control
 * protocol, the status and a trace's settings all follow from it:
 *
 *     a word or variable -> option_take_word -> the protocol's object -> options_apply -> settings
 *     settings -> option_get -> the status, and the trace's start record
 *
 * A table describes one settings struct, and may have child tables for structs inside that one.
 * Tables are constant. No state.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

enum option_type {
    OPTION_TYPE_FLAG, /* stored as a bool */
    /* Numbers, stored in 4 or 8 bytes. */
    OPTION_TYPE_INTEGER,  /* digits alone */
    OPTION_TYPE_PERCENT,  /* 80 or 80% */
    OPTION_TYPE_QUANTITY, /* 1,000 or 2M */
    OPTION_TYPE_RATE,     /* 99 or 1kHz */
    OPTION_TYPE_DURATION, /* in nanoseconds */
    OPTION_TYPE_SIZE,     /* in bytes */
    /* Text, which goes to `parse`, or else is stored as a pointer into the protocol's object. */
    OPTION_TYPE_TEXT,
    OPTION_TYPE_LIST,         /* with commas; a repeated option adds to it */
    OPTION_TYPE_PATH,         /* absolute, in a request to the daemon */
    OPTION_TYPE_PATH_OR_NAME, /* a path only if there is such a file */
    OPTION_TYPE_PIDS,         /* stored as a struct pid_list, which the settings own */
};

/* The heading that --help lists an option under. */
enum option_section {
    OPTION_SECTION_HOW,
    OPTION_SECTION_TARGET,
    OPTION_SECTION_ROTATION,
    OPTION_SECTION_FLIGHT,
};

/* A flag or a number has `number`, and text has `text`. */
struct option_value {
    uint64_t number;
    const char *text; /* static, or points into the settings */
};

struct option_spec {
    const char *name;     /* without dashes; NULL if only the protocol has the option */
    int letter;           /* or 0 */
    const char *argument; /* its name in --help; NULL for a flag */
    const char *help;
    const char *key; /* in the protocol's `options`, and in the status */
    enum option_section section;

    enum option_type type;
    uint64_t lowest;
    uint64_t highest;        /* 0 for OPTION_MAX_AMOUNT */
    const char *lowest_text; /* `lowest` with a unit, for a duration or size where it is above 1 */
    uint64_t initial;
    uint64_t (*maximum)(void); /* if set, the word `max` stands for its result */

    const char *negation_help; /* if set, `ctl set` also has --no-NAME, which sends false */
    const char *implies;       /* the key of a flag that the command line sets along with this */
    /*
     * Options with the same pointer here are rivals, and it is the message for giving two. Giving
     * one zeroes the numbers of its rivals, and overrides their variables.
     */
    const char *conflict;

    bool once;       /* repeating the option is a conflict too */
    bool negative;   /* giving the flag makes its value false */
    bool deletes;    /* data is thrown away past this amount, so the unit is not guessed */
    bool counts_ms;  /* a duration that is typed with no unit is in milliseconds */
    bool of_threads; /* its ids are those of threads */
    bool changeable; /* by `ctl set` */
    bool in_status;

    size_t offset; /* in the table's settings struct; see OPTION_FIELD */
    size_t size;
    /* Checks and stores text. It must work on zeroed settings, and allocate nothing for them.
     * The text is NULL for a negation. */
    int (*parse)(void *settings, const char *text, struct error *error);
    /* If the value in force is not the stored one. A list has NULL text past its last item. */
    struct option_value (*get)(const void *settings, unsigned item);

    const char *trace_field; /* of struct trace_settings, which gets a list's first item */
    const char *summary;     /* what `ctl status` calls the flag when it is on */
    const char *variable;    /* is set to 1 for a recorded command when the flag is on */
};

/* Far beyond any use, and safe to add to a time. */
#define OPTION_MAX_AMOUNT (1ull << 60)

#define OPTION_FIELD(type, member) \
    .offset = offsetof(type, member), .size = sizeof(((type *)NULL)->member)

struct option_child {
    const struct option_table *table;
    size_t offset; /* of the child's settings in the parent's */
};

struct option_table {
    size_t size;                         /* of the settings struct */
    const struct option_spec *specs;     /* applied in this order; the last has no key */
    const struct option_child *children; /* the last has no table */
    /* Fills in defaults and checks options against each other, after the children have. */
    int (*finish)(void *settings, struct error *error);
};

#define OPTION_CHILDREN(...) ((const struct option_child[]){__VA_ARGS__, {0}})

/* An option, as found in a table or among its descendants. */
struct option_ref {
    const struct option_spec *spec;   /* NULL if there is no such option */
    const struct option_table *table; /* the one that lists it */
    size_t offset;                    /* of that table's settings in the outermost ones */
    unsigned index;
};

struct option_ref option_at(const struct option_table *table, unsigned index);
struct option_ref option_find(const struct option_table *table, const char *key);

/* The head of a loop: for (EACH_OPTION(option, table)). */
#define EACH_OPTION(ref, table)                  \
    struct option_ref ref = option_at(table, 0); \
    (ref).spec;                                  \
    (ref) = option_at(table, (ref).index + 1)

static inline bool option_is_number(const struct option_spec *spec)
{
    return spec->type >= OPTION_TYPE_INTEGER && spec->type <= OPTION_TYPE_SIZE;
}

static inline bool option_is_text(const struct option_spec *spec)
{
    return spec->type >= OPTION_TYPE_TEXT && spec->type <= OPTION_TYPE_PATH_OR_NAME;
}

/* In each of these, `settings` is the outermost table's struct. */

/* Zeroes the settings, and stores each option's initial value. */
void options_init(const struct option_table *table, void *settings);
/* For a flag or a number. */
void option_set_number(struct option_ref option, void *settings, uint64_t number);
struct option_value option_get(struct option_ref option, const void *settings, unsigned item);
/* Adds a member for each option that is `in_status`. */
void options_put_status(const struct option_table *table, const void *settings, json_t *status);
