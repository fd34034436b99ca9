/* Promise types and awaitables that the example does not have. Each leaf is named for its case. */
#include <stdexcept>

#include <ringside/coroutine.hpp>

#include "workload.h"

#define LEAF(name)               \
    extern "C" FRAME void name() \
    {                            \
        burn(50);                \
    }

LEAF(in_generator)
LEAF(in_consumer)
LEAF(after_transform)
LEAF(after_refusal)
LEAF(after_throw)
LEAF(in_child)
LEAF(after_child)
LEAF(after_catch)

struct common {
    std::suspend_always final_suspend() noexcept
    {
        return {};
    }
    void return_void()
    {
    }
    void unhandled_exception()
    {
        throw;
    }
};

struct generator {
    struct promise : common {
        generator get_return_object()
        {
            return {std::coroutine_handle<promise>::from_promise(*this)};
        }
        std::suspend_always initial_suspend()
        {
            return {};
        }
        std::suspend_always yield_value(int)
        {
            return {};
        }
    };
    using promise_type = ringside::traced<promise>;
    std::coroutine_handle<> handle;
};

/* Its awaiter comes from an operator, and runs it by a plain call. */
struct lazy {
    struct promise : common {
        lazy get_return_object()
        {
            return {std::coroutine_handle<promise>::from_promise(*this)};
        }
        std::suspend_always initial_suspend()
        {
            return {};
        }
    };
    using promise_type = ringside::traced<promise>;
    std::coroutine_handle<> ringside_handle() const
    {
        return handle;
    }
    auto operator co_await() const
    {
        struct calls : std::suspend_always {
            std::coroutine_handle<> child;
            bool await_suspend(std::coroutine_handle<>)
            {
                child.resume();
                child.destroy();
                return false;
            }
        };
        return calls{{}, handle};
    }
    std::coroutine_handle<> handle;
};

/* Starts at once, takes the coroutine's arguments, and transforms numbers. */
struct eager {
    struct promise : common {
        explicit promise(int)
        {
        }
        eager get_return_object()
        {
            return {};
        }
        std::suspend_never initial_suspend()
        {
            return {};
        }
        std::suspend_never final_suspend() noexcept
        {
            return {};
        }
        auto await_transform(int value)
        {
            struct doubled : std::suspend_never {
                int value;
                int await_resume()
                {
                    return 2 * value;
                }
            };
            return doubled{{}, value};
        }
    };
    using promise_type = ringside::traced<promise>;
};

struct refuses : std::suspend_always {
    bool await_suspend(std::coroutine_handle<>)
    {
        return false;
    }
};

struct throws : std::suspend_always {
    void await_suspend(std::coroutine_handle<>)
    {
        throw std::runtime_error("cannot wait");
    }
};

generator produce()
{
    for (;;) {
        in_generator();
        co_yield 1;
    }
}

lazy child()
{
    in_child();
    co_return;
}

lazy thrower()
{
    throw std::runtime_error("failed");
    co_return;
}

lazy rethrower()
{
    co_await thrower();
}

eager consume(int number)
{
    generator numbers = produce();
    numbers.handle.resume();
    in_consumer();
    numbers.handle.destroy();
    int twice = co_await number;
    CHECK(twice == 2 * number);
    after_transform();
    co_await refuses{};
    after_refusal();
    try {
        co_await throws{};
    } catch (const std::runtime_error &) {
    }
    after_throw();
    co_await child();
    after_child();
    try {
        co_await rethrower();
    } catch (const std::runtime_error &) {
    }
    after_catch();
}

int main()
{
    consume(21);
}
