/*
 * C++20 coroutines on a thread pool. Some requests fail with an exception, and some tasks are
 * cancelled while they wait.
 *
 *     sudo ringside record --async -- build/examples/coroutines 5
 */
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <map>
#include <mutex>
#include <pthread.h>
#include <stdexcept>
#include <thread>
#include <vector>

#include <ringside/coroutine.hpp>

using namespace std::chrono_literals;
using clock_type = std::chrono::steady_clock;

/* An ordinary lazy task type. Ringside takes the two lines that name it. */
class task
{
  public:
    struct promise {
        task get_return_object()
        {
            return task(std::coroutine_handle<promise>::from_promise(*this));
        }
        std::suspend_always initial_suspend()
        {
            return {};
        }
        auto final_suspend() noexcept
        {
            struct to_continuation : std::suspend_always {
                std::coroutine_handle<> await_suspend(std::coroutine_handle<promise> self) noexcept
                {
                    return self.promise().continuation;
                }
            };
            return to_continuation{};
        }
        void return_void()
        {
        }
        void unhandled_exception()
        {
            error = std::current_exception();
        }

        std::coroutine_handle<> continuation = std::noop_coroutine();
        std::exception_ptr error;
    };

    using promise_type = ringside::traced<promise>;
    std::coroutine_handle<> ringside_handle() const
    {
        return handle;
    }

    task(task &&other) noexcept : handle(std::exchange(other.handle, nullptr))
    {
    }
    ~task()
    {
        if (handle)
            handle.destroy();
    }

    bool await_ready() const
    {
        return false;
    }
    std::coroutine_handle<> await_suspend(std::coroutine_handle<> awaiting)
    {
        handle.promise().continuation = awaiting;
        return handle;
    }
    void await_resume() const
    {
        if (handle.promise().error)
            std::rethrow_exception(handle.promise().error);
    }

    std::coroutine_handle<promise> handle;

  private:
    explicit task(std::coroutine_handle<promise> made) : handle(made)
    {
    }
};

class thread_pool
{
  public:
    void resume_at(clock_type::time_point due, std::coroutine_handle<> handle)
    {
        std::lock_guard<std::mutex> guard(lock);
        queue.emplace(due, handle);
        changed.notify_one();
    }

    auto sleep(clock_type::duration length)
    {
        struct timer : std::suspend_always {
            thread_pool &pool;
            clock_type::time_point due;
            void await_suspend(std::coroutine_handle<> handle)
            {
                pool.resume_at(due, handle);
            }
        };
        return timer{{}, *this, clock_type::now() + length};
    }

    void run_until(clock_type::time_point end)
    {
        pthread_setname_np(pthread_self(), "worker");
        std::unique_lock<std::mutex> guard(lock);
        for (auto now = clock_type::now(); now < end; now = clock_type::now()) {
            if (queue.empty() || queue.begin()->first > now) {
                changed.wait_until(guard, queue.empty() ? end : std::min(end, queue.begin()->first));
                continue;
            }
            std::coroutine_handle<> next = queue.extract(queue.begin()).mapped();
            guard.unlock();
            next.resume();
            guard.lock();
        }
    }

  private:
    std::mutex lock;
    std::condition_variable changed;
    std::multimap<clock_type::time_point, std::coroutine_handle<>> queue;
};

static thread_pool pool;

extern "C" __attribute__((noinline)) void parse_rows()
{
    for (unsigned long i = 0, sum = 1; i < 500000; i++) {
        sum = sum * 31 + (i ^ sum >> 7);
        asm volatile("" : "+r"(sum));
    }
}

task query_database(int request)
{
    co_await pool.sleep(4ms);
    parse_rows();
    if (request % 7 == 0)
        throw std::runtime_error("no such row");
}

task watch_deadline()
{
    co_await std::suspend_always{};
}

task handle_request(int request)
{
    ringside::labels labels{{"route", request % 4 ? "/users" : "/orders"}};
    co_await labels;
    /* A task of its own, which is cancelled when the request ends in time. */
    task deadline = watch_deadline();
    deadline.handle.resume();
    co_await query_database(request);
}

task serve()
{
    for (int request = 1;; request++) {
        try {
            co_await handle_request(request);
        } catch (const std::runtime_error &) {
        }
    }
}

int main(int argc, char **argv)
{
    std::chrono::duration<double> seconds(argc == 2 ? std::atof(argv[1]) : 0);
    if (seconds <= 0s) {
        std::fprintf(stderr, "usage: %s SECONDS\n", argv[0]);
        return 2;
    }
    auto end = clock_type::now() + std::chrono::duration_cast<clock_type::duration>(seconds);
    std::vector<task> connections;
    for (int i = 0; i < 8; i++) {
        ringside::spawned(connections.emplace_back(serve()));
        pool.resume_at(clock_type::now(), connections.back().handle);
    }
    std::vector<std::jthread> workers;
    for (int i = 0; i < 3; i++)
        workers.emplace_back([end] { pool.run_until(end); });
}
