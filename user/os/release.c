#include "os/release.h"

#include <fcntl.h>
#include <pthread.h>
#include <string.h>

#include "base/cleanup.h"
#include "os/file.h"

#define MAX_IDS 128

static char ours[MAX_IDS];
static char hosts[MAX_IDS];

static void append_value(char *ids, const char *text, const char *key)
{
    const char *value = strstr(text, key);
    if (!value)
        return;
    value += strlen(key);
    value += strspn(value, "\"'");
    int length = (int)strspn(value, "abcdefghijklmnopqrstuvwxyz0123456789._- ");
    size_t used = strlen(ids);
    snprintf(ids + used, MAX_IDS - used, "%s%.*s", used && length ? " " : "", length, value);
}

static void read_ids(int root, char *ids)
{
    AUTO_CLOSE int fd = file_open_regular(root, "/etc/os-release");
    if (fd < 0)
        fd = file_open_regular(root, "/usr/lib/os-release");
    char text[4096] = "\n";
    if (fd < 0 || file_read_all(fd, text + 1, sizeof(text) - 2) < 0)
        return;
    append_value(ids, text, "\nID=");
    append_value(ids, text, "\nID_LIKE=");
}

static void read_ours(void)
{
    read_ids(-1, ours);
}

static void read_hosts(void)
{
    AUTO_CLOSE int root = open("/proc/1/root", O_PATH | O_DIRECTORY | O_CLOEXEC);
    read_ids(root, hosts);
}

const char *release_of_ours(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_ours);
    return ours;
}

const char *release_of_host(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_hosts);
    return hosts;
}
