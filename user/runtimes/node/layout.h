/* Finds out from a Node.js file how its V8 lays out frames and objects. No state. */
#pragma once

#include "abi/runtimes/node/layout.h"
#include "runtimes/file.h"

/* The facts are a struct rs_node, with the file's own addresses. */
bool node_detect(const struct file_scan *scan, struct runtime_finding *finding);
struct rs_node node_layout(struct runtime_file file);
