/* Shared libraries that only some uses need, and that a static build does without. No state. */
#pragma once

/* Call first in main. In a static build, it keeps libc from loading the host's name services. */
void library_init(void);

/* A handle for dlsym, or NULL. */
void *library_open(const char *name);
/* What to do about a library that could not be opened: `remedy`, unless nothing would help. */
const char *library_remedy(const char *remedy);
