#include "sources/tasks/sessions.h"

static void end(struct listed_session *listed, struct budget *budget)
{
    budget_adjust(budget, &listed->charged, 0);
    task_session_destroy(listed->session);
}

void sessions_deinit(struct sessions *sessions, struct budget *budget)
{
    array_for_each(listed, &sessions->all)
        end(listed, budget);
    array_free(&sessions->all);
}

int sessions_start(struct sessions *sessions, const struct task_session_options *options,
                   struct task_session **result)
{
    int status = array_reserve(&sessions->all, 1);
    if (status)
        return status;
    status = task_session_start(options, result);
    if (status)
        return status;
    sessions->all.items[sessions->all.count++] = (struct listed_session){.session = *result};
    return 0;
}

void sessions_stop(struct sessions *sessions, struct task_session *session)
{
    array_for_each(listed, &sessions->all)
        listed->is_stopped |= listed->session == session;
    task_session_stop(session);
}

uint64_t sessions_read(struct sessions *sessions, struct budget *budget,
                       const struct task_session_round *round)
{
    uint64_t watermark = UINT64_MAX;
    size_t kept = 0;
    array_for_each(listed, &sessions->all) {
        uint64_t until = task_session_take(listed->session, round);
        watermark = MIN(watermark, until);
        if (listed->is_stopped && until == UINT64_MAX) {
            end(listed, budget);
            continue;
        }
        budget_adjust(budget, &listed->charged, task_session_bytes(listed->session));
        sessions->all.items[kept++] = *listed;
    }
    sessions->all.count = kept;
    return watermark;
}
