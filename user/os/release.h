/* Which Linux distribution this is, by os-release(5). Any thread. */
#pragma once

/* Both give `ID` and then the words of `ID_LIKE`, such as "rocky rhel centos fedora"; or "". */

/* Of our own root. */
const char *release_of_ours(void);
/* Of the first process's root, which is the host's even if we run in a container with its PIDs. */
const char *release_of_host(void);
