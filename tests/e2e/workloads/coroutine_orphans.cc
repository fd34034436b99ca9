/* Unfinished coroutines with labels, whose awaiters go first. For AddressSanitizer. */
#include <algorithm>
#include <string>

#include <ringside/coroutine.hpp>

#include "workload.h"

struct task : std::suspend_always {
    struct promise {
        task get_return_object()
        {
            return {{}, std::coroutine_handle<promise>::from_promise(*this)};
        }
        std::suspend_always initial_suspend()
        {
            return {};
        }
        std::suspend_always final_suspend() noexcept
        {
            return {};
        }
        void return_void()
        {
        }
        void unhandled_exception()
        {
        }
    };
    using promise_type = ringside::traced<promise>;
    std::coroutine_handle<> ringside_handle() const
    {
        return handle;
    }
    std::coroutine_handle<> await_suspend(std::coroutine_handle<>)
    {
        return handle;
    }
    std::coroutine_handle<> handle;
};

extern "C" FRAME void in_orphan()
{
    burn(30);
}

extern "C" FRAME void in_impatient()
{
    burn(30);
}

task inner()
{
    ringside::labels labels{{"inner", "1"}};
    co_await labels;
    co_await std::suspend_always{};
    in_orphan();
}

task middle(task &child)
{
    co_await child;
}

task outer(task &child)
{
    std::string text(40, 'x');
    ringside::labels labels{{"outer", text.c_str()}};
    co_await labels;
    co_await child;
    in_impatient();
}

struct chain {
    chain()
    {
        first.handle.resume();
    }
    task last = inner();
    task between = middle(last);
    task first = outer(between);
};

int main()
{
    int order[] = {0, 1, 2};
    do {
        chain tasks;
        task *all[] = {&tasks.first, &tasks.between, &tasks.last};
        for (int index : order)
            all[index]->handle.destroy();
    } while (std::next_permutation(order, order + 3));

    for (bool impatient : {false, true}) {
        chain tasks;
        if (impatient)
            tasks.first.handle.resume();
        tasks.first.handle.destroy();
        tasks.last.handle.resume();
        tasks.between.handle.destroy();
        tasks.last.handle.destroy();
    }
}
