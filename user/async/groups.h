/* The names of libringside's event groups, in lists such as "tasks,labels". No state. */
#pragma once

/* Gives bits of enum rs_async_control, always with that for tasks. Or returns -EINVAL. */
int async_groups_parse(const char *list, unsigned *groups);
const char *async_groups_text(unsigned groups);

#define ASYNC_GROUPS_HINT "--async-events takes a list of tasks, frames and labels"
