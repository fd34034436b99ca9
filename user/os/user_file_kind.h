/* What a file that is about to be replaced holds, going by how it begins. No state. */
#pragma once

enum user_file_kind {
    OUTPUT_EMPTY,
    OUTPUT_TRACE,
    OUTPUT_EXPORT, /* in any format that Ringside writes */
    OUTPUT_FOREIGN,
};

/* Returns the kind of a regular file, or a negative errno. */
int user_file_kind_of(int fd);
