#include "os/pid_list.h"

#include <errno.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/shortage.h"
#include "base/text.h"

#define SEPARATORS ", \t\r\n"

void pid_list_deinit(struct pid_list *list)
{
    array_free(&list->pids);
}

bool pid_list_has(const struct pid_list *list, pid_t pid)
{
    array_for_each(listed, &list->pids)
        if (*listed == pid)
            return true;
    return false;
}

static bool is_heading(const char *word)
{
    static const char *const headings[] = {"PID", "TID", "LWP", "SPID"};
    for (size_t i = 0; i < COUNT_OF(headings); i++)
        if (strcmp(word, headings[i]) == 0)
            return true;
    return false;
}

int pid_list_parse(struct pid_list *list, const char *text)
{
    AUTO_FREE char *copy = strdup(text);
    if (!copy)
        return shortage_note();
    char *rest;
    const char *word = strtok_r(copy, SEPARATORS, &rest);
    if (word && is_heading(word))
        word = strtok_r(NULL, SEPARATORS, &rest);
    if (!word)
        return -ENODATA;
    for (; word; word = strtok_r(NULL, SEPARATORS, &rest)) {
        uint64_t pid;
        if (text_parse_count(word, &pid) || pid == 0 || pid > INT32_MAX)
            return -EINVAL;
        if (!pid_list_has(list, (pid_t)pid) && array_push(&list->pids, (pid_t)pid))
            return -ENOMEM;
    }
    return 0;
}
