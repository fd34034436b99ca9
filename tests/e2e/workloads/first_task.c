/* Makes an async task before `main`, so that the program it is linked into has task buffers. */
#include <ringside/async.h>

__attribute__((constructor)) static void make_task(void)
{
    static struct ringside_task task;
    static struct ringside_frame frame;
    ringside_frame_init(&frame, NULL, "first");
    ringside_task_create(&task, "first", &frame);
}
