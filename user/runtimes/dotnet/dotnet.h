/* .NET: what its table takes from the files of this folder. No state. */
#pragma once

#include "runtimes/jit/name_fetcher.h"
#include "runtimes/runtime.h"
#include "runtimes/task_session.h"

extern const struct runtime dotnet_runtime;
extern const struct name_source dotnet_names;
extern const struct task_session_type dotnet_tasks_type;

/* The table's `detect`. The facts are a struct method_layout. */
bool dotnet_detect(const struct file_scan *scan, struct runtime_finding *finding);
/* The table's `check`: whether the runtime will talk. */
int dotnet_check(const struct process_handle *process, struct runtime_file file,
                 struct error *problem);
