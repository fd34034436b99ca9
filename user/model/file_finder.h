/*
 * Finds the file behind a process's mapping, and no other of the same name. It can hang, as file
 * systems do. Any thread.
 */
#pragma once

#include "model/module.h"

struct file_finder {
    int procfs;
    struct stat own_root;
    struct stat own_mounts;
};

/* It keeps its own copy of `procfs`. Deinit is safe after a failure. */
int file_finder_init(struct file_finder *finder, int procfs);
void file_finder_deinit(struct file_finder *finder);

/* Returns a descriptor. `root` gets that of the process's root, or -1 if that is ours too. */
int file_finder_open(const struct file_finder *finder, const struct module_request *request,
                     int *root);
