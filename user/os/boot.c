#include "os/boot.h"

#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "os/file.h"

static struct boot boot;

static void read_boot(void)
{
    AUTO_CLOSE int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    if (fd >= 0 && file_read_all(fd, boot.id, sizeof(boot.id) - 1) > 0)
        boot.id[strcspn(boot.id, "\n")] = '\0';
    struct stat namespace;
    if (stat("/proc/self/ns/pid", &namespace) == 0)
        boot.pid_namespace = namespace.st_ino;
}

const struct boot *boot_describe(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_boot);
    return &boot;
}
