/*
 * Does by hand what the kernel does at an exit, for when a stuck thread will keep our descriptors
 * and memory in being. It takes no lock and no memory, so it is safe after any crash. No state.
 */
#pragma once

/*
 * Closes every descriptor but files that are open only for reading, which may be a target's and
 * hang, and replaces every shared mapping. The caller must exit next. `procfs` is procfs_open's.
 */
void leftovers_release(int procfs);
