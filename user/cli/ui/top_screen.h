/*
 * What `top` shows, and what its keys do. There is one terminal, so there can be only one. It
 * borrows a window only during a call. The main thread's.
 */
#pragma once

#include "analysis/window.h"
#include "cli/ui/terminal.h"

struct top_screen;

enum top_request {
    TOP_NOTHING,
    TOP_PAUSE, /* or go on */
    TOP_CLEAR,
    TOP_QUIT,
};

/* Takes over the terminal, until destroy. Returns -ENOTSUP if TERM names none that will do. */
int top_screen_create(struct top_screen **result);
void top_screen_destroy(struct top_screen *screen);

/* Handles the keys that are waiting, up to one that only the caller can act on. */
enum top_request top_screen_read_keys(struct top_screen *screen, const struct window *window);
void top_screen_resize(struct top_screen *screen);

/* Call when the window's samples have changed. */
void top_screen_invalidate(struct top_screen *screen);
int top_screen_draw(struct top_screen *screen, const struct window *window,
                    const struct summary *summary, bool paused);
