#include "os/library.h"

#include <dlfcn.h>
#include <nss.h>
#include <stddef.h>

#ifdef RINGSIDE_STATIC

/* A library from the host would bring its own libc, which need not be the one that we have. */
void library_init(void)
{
    __nss_configure_lookup("passwd", "files");
    __nss_configure_lookup("group", "files");
    __nss_configure_lookup("initgroups", "files");
    __nss_configure_lookup("hosts", "files dns");
}

void *library_open(const char *name __attribute__((unused)))
{
    return NULL;
}

const char *library_remedy(const char *remedy __attribute__((unused)))
{
    return "use a build of Ringside that is not static";
}

#else

void library_init(void)
{
}

void *library_open(const char *name)
{
    return dlopen(name, RTLD_NOW);
}

const char *library_remedy(const char *remedy)
{
    return remedy;
}

#endif
