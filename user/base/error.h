/*
 * The one line that a user reads when something fails: the cause and, where there is one, the
 * remedy. The caller owns the struct; whoever knows the context fills it in, once. Any thread, with
 * a struct of its own.
 */
#pragma once

struct error {
    char text[512];
};

void error_format(struct error *error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Evaluates to `code`, a negative errno, so that it can end a function. */
#define error_set(error, code, ...)         \
    ({                                      \
        int code_ = (code);                 \
        error_format((error), __VA_ARGS__); \
        code_;                              \
    })

/* For failures that need no more words than the action and the system's reason. */
int error_system(struct error *error, int code, const char *action);

/* One line on standard error, for what the user should know while the work goes on. Any thread. */
void log_warning(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* The same, for what is not amiss. */
void log_notice(const char *format, ...) __attribute__((format(printf, 1, 2)));
