/*
 * What the tables of `report` and `top` are made of. Each cell also leaves its value in the table's
 * notes, under a key. Errors are -ENOMEM, and remembered by the table. No state.
 */
#pragma once

#include "analysis/profile.h"
#include "cli/ui/table.h"

struct report {
    const struct profile *profile;
    size_t limit; /* of rows, but not for trees */
    const struct terminal *terminal;
    json_t *json; /* NULL for text; else the object that takes the tables */
};

/* The same report, of another profile. */
static inline struct report report_of(const struct report *report, const struct profile *profile)
{
    struct report other = *report;
    other.profile = profile;
    return other;
}

/* An empty table, which takes notes if the report is JSON. */
struct table report_new_table(const struct report *report);
/* Prints the table under its title, or adds its notes to the JSON under the key. */
int report_put_table(const struct report *report, struct table *table, const char *key,
                     const char *title);

/* On a narrow terminal, the functions' names need the room more. */
bool report_shows_modules(const struct terminal *terminal);

void cells_add_percent_column(struct table *table, const char *title);
void cells_add_amount_column(const struct report *report, struct table *table);

/* Its keys are `KEY` and `KEY_percent`. It is coloured by its size if it `leads`. */
void cells_add_share(struct table *table, const char *key, uint64_t value, uint64_t whole,
                     bool leads);
/* As cells_add_share, of the measure's total. */
void cells_add_percent(const struct report *report, struct table *table, const char *key,
                       uint64_t value, bool leads);
/* Samples; or for a measure of waits, milliseconds, which get no note. */
void cells_add_amount(const struct report *report, struct table *table,
                      struct profile_amount amount);
void cells_add_count(struct table *table, const char *key, uint64_t count);
void cells_add_id(struct table *table, const char *key, uint64_t id);
void cells_add_milliseconds(struct table *table, uint64_t nanoseconds);
/* With three digits and a unit, and then `suffix`. */
void cells_add_time(struct table *table, const char *key, uint64_t nanoseconds, const char *suffix);
/* Takes an offset for profile_text. Where that is 0 it shows `otherwise`, and the note is "". */
void cells_add_text(const struct report *report, struct table *table, const char *key, size_t text,
                    const char *otherwise);

/* The lines that join the rows of a tree. Set `folds` and zero the rest. */
struct outline {
    bool folds; /* indents only where the tree branches */
    struct buffer indent;
    size_t indent_size[TRACE_MAX_DEPTH + 2];
};

struct outline_place {
    uint32_t depth;
    bool is_first;
    bool is_last;
};

void outline_deinit(struct outline *outline);
/* Whether names at this depth would be pushed off the screen. */
bool outline_is_too_deep(const struct terminal *terminal, uint32_t depth);
/* Appends what comes before the next row's name. */
void outline_put(struct outline *outline, const struct terminal *terminal,
                 struct outline_place place, struct buffer *out);
