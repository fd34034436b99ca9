/* Reads one file that is said to be source, if it is fit for that. Private to symbols. No state. */
#pragma once

#include "symbols/source_text.h"

/* Each replaces the text's bytes and lines, or returns why not. */
enum source_fault source_file_read(struct source_text *text, int fd);
/* `modified_at` is in nanoseconds of UTC. */
enum source_fault source_file_load(struct source_text *text,
                                   const struct source_text_options *options, const char *path,
                                   uint64_t *modified_at);

/* Finds the starts of the lines, as the language of a file with this name counts them. */
int source_file_split(struct source_text *text, const char *path);
