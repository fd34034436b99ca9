/* Recognises a runtime whose file has no symbols, by a text that it has. No state. */
#pragma once

#include "runtimes/file.h"

/* Reads all of the file's .rodata, so it is only for a file that is likely to have the text. */
bool file_scan_has_text(const struct file_scan *scan, const char *text);
