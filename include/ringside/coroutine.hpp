/*
 * Logical stacks for C++20 coroutines. Wrap the promise type, and let the task type show its
 * handle:
 *
 *     struct task {
 *         using promise_type = ringside::traced<my_promise>;
 *         std::coroutine_handle<> ringside_handle() const { return handle; }
 *
 * A coroutine that has not started when another awaits it becomes a frame of that one's task. Its
 * awaiter must start it, and it must resume its awaiter, on the same thread, as symmetric transfer
 * does. If the awaiter goes on or is destroyed first, it becomes a task of its own, as any other
 * coroutine is. The coroutines of one task are used by one thread at a time.
 */
#ifndef RINGSIDE_COROUTINE_HPP
#define RINGSIDE_COROUTINE_HPP

#include <coroutine>
#include <cstring>
#include <initializer_list>
#include <type_traits>
#include <utility>

#include "async.h"

/* RINGSIDE_DISPATCH has to be evaluated in the coroutine's own function. */
#define RINGSIDE_IN_COROUTINE __attribute__((always_inline))

namespace ringside
{
namespace detail
{
/* As a default argument, the place of the call. */
struct place {
    place(const char *in = __builtin_FUNCTION(), const char *of = __builtin_FILE(),
          uint32_t at = __builtin_LINE()) noexcept
        : function(in), file(of), line(at)
    {
    }
    const char *function;
    const char *file;
    uint32_t line;
};

template <class Awaitable> decltype(auto) awaiter_of(Awaitable &&awaitable)
{
    if constexpr (requires { std::forward<Awaitable>(awaitable).operator co_await(); })
        return std::forward<Awaitable>(awaitable).operator co_await();
    else if constexpr (requires { operator co_await(std::forward<Awaitable>(awaitable)); })
        return operator co_await(std::forward<Awaitable>(awaitable));
    else
        return (awaitable);
}

struct state;

/* Labels that are in force for a task. Each scope also has those of the ones outside it. */
struct label_scope {
    ringside_label items[8];
    size_t count = 0;
    state *root = nullptr; /* null while they are not in force */
    label_scope *outer = nullptr;
    uint32_t depth = 0; /* of the coroutine that awaited them */
};

/* What is kept for one coroutine. Whichever end of a link goes first undoes the link. */
struct state {
    enum class stage : unsigned char {
        fresh,
        spawned,
        called,
        started,
        abandoned,
        finished,
    };

    ringside_frame frame;
    ringside_task own;
    state *root = this; /* has the task */
    state *caller = nullptr;
    state *callee = nullptr;
    label_scope *scopes = nullptr; /* of a root: the innermost */
    stage now = stage::fresh;
    bool failed = false;

    state() noexcept = default;
    state(const state &) = delete;

    ~state()
    {
        abandon_callee();
        if (caller)
            leave_caller();
        else if (now == stage::spawned || now == stage::started ||
                 (now == stage::abandoned && own.id))
            ringside_task_complete(&own, RINGSIDE_CANCELLED);
        for (; scopes; scopes = scopes->outer)
            scopes->root = nullptr;
    }

    ringside_task *task() const noexcept
    {
        return &root->own;
    }

    /* For a root: ends this scope and those inside it. */
    void end_scopes(const label_scope *last) noexcept
    {
        for (; scopes != last->outer; scopes = scopes->outer)
            scopes->root = nullptr;
        ringside_task_label(&own, scopes ? scopes->items : nullptr, scopes ? scopes->count : 0);
    }

    void leave_caller() noexcept
    {
        while (root->scopes && root->scopes->depth >= frame.depth)
            root->end_scopes(root->scopes);
        caller->callee = nullptr;
        caller = nullptr;
        root = this;
    }

    /* It loses its labels, which may have texts of its callers. Its next hook tells of its task. */
    void abandon_callee() noexcept
    {
        state *orphan = callee;
        if (!orphan)
            return;
        orphan->leave_caller();
        orphan->now = orphan->now == stage::called ? stage::fresh : stage::abandoned;
        orphan->own = {};
        orphan->own.kind = orphan->frame.function;
        orphan->own.dispatch = orphan->frame.dispatch;
        orphan->frame.caller = nullptr;
        uint32_t depth = 0;
        for (state *each = orphan; each; each = each->callee) {
            each->root = orphan;
            each->frame.depth = ++depth;
        }
    }

    void spawn() noexcept
    {
        if (now != stage::fresh)
            return;
        now = stage::spawned;
        ringside_task_create(&own, frame.function, &frame);
    }

    bool adopt(state *child) noexcept
    {
        if (!child || child->now != stage::fresh)
            return false;
        child->now = stage::called;
        child->root = root;
        child->caller = this;
        callee = child;
        ringside_frame_init(&child->frame, &frame, child->frame.function);
        return true;
    }

    void start(const void *dispatch) noexcept
    {
        spawn();
        if (now == stage::called)
            ringside_frame_enter(task(), &frame, dispatch);
        else
            ringside_task_resume(task(), &frame, dispatch);
        now = stage::started;
    }

    void finish() noexcept
    {
        now = stage::finished;
        if (!caller) {
            ringside_task_complete(&own, failed ? RINGSIDE_FAILED : RINGSIDE_DONE);
            return;
        }
        if (failed)
            ringside_frame_unwind(task(), &frame);
        else
            ringside_frame_leave(task(), &frame);
        leave_caller();
    }
};

/* The coroutine behind an awaitable, if it is a traced one. */
template <class Task> state *state_of(const Task &task) noexcept
{
    if constexpr (requires { task.ringside_handle(); }) {
        using handle = std::coroutine_handle<typename Task::promise_type>;
        if (auto untyped = task.ringside_handle())
            return &handle::from_address(untyped.address()).promise().ringside_state;
    }
    return nullptr;
}

/* Holds an awaitable, by value or by reference, and passes the three calls on to its awaiter. */
template <class Promise, class Awaitable> struct forwarder {
    using awaiter_type = decltype(awaiter_of(std::declval<Awaitable>()));

    template <class Make>
    explicit forwarder(Make make)
        : awaitable(make()), awaiter(awaiter_of(std::forward<Awaitable>(awaitable)))
    {
    }
    forwarder(const forwarder &) = delete;

    bool await_ready() noexcept(noexcept(awaiter.await_ready()))
    {
        return awaiter.await_ready();
    }

    /* An awaiter may ask for a handle to the promise as it was before it was wrapped. */
    template <class Traced> auto pass_on(std::coroutine_handle<Traced> handle)
    {
        if constexpr (requires { awaiter.await_suspend(handle); })
            return awaiter.await_suspend(handle);
        else
            return awaiter.await_suspend(
                std::coroutine_handle<Promise>::from_promise(handle.promise()));
    }

    Awaitable awaitable;
    awaiter_type awaiter;
};

template <class Promise, class Awaitable> struct first_awaiter : forwarder<Promise, Awaitable> {
    template <class Make>
    first_awaiter(state &coroutine, Make make)
        : forwarder<Promise, Awaitable>(make), self(coroutine)
    {
    }

    template <class Traced> auto await_suspend(std::coroutine_handle<Traced> handle)
    {
        return this->pass_on(handle);
    }

    RINGSIDE_IN_COROUTINE void await_resume()
    {
        self.start(RINGSIDE_DISPATCH);
        this->awaiter.await_resume();
    }

    state &self;
};

template <class Promise, class Awaitable> struct last_awaiter : forwarder<Promise, Awaitable> {
    template <class Make>
    explicit last_awaiter(Make make) noexcept : forwarder<Promise, Awaitable>(make)
    {
    }

    template <class Traced> auto await_suspend(std::coroutine_handle<Traced> handle) noexcept
    {
        return this->pass_on(handle);
    }

    void await_resume() noexcept
    {
        this->awaiter.await_resume();
    }
};

template <class Promise, class Awaitable> struct body_awaiter : forwarder<Promise, Awaitable> {
    template <class Make>
    body_awaiter(state &coroutine, state *awaited, Make make)
        : forwarder<Promise, Awaitable>(make), self(coroutine), child(awaited)
    {
    }

    /* Before the coroutine's variables, which the callee's labels may point to. */
    ~body_awaiter()
    {
        self.abandon_callee();
    }

    /* Once the awaiter has the handle, another thread may resume or destroy the coroutine. */
    template <class Traced>
    RINGSIDE_IN_COROUTINE auto await_suspend(std::coroutine_handle<Traced> handle)
    {
        calling = self.adopt(child);
        suspended = !calling;
        if (suspended)
            ringside_task_suspend(self.task(), &self.frame);
#ifdef __cpp_exceptions
        try {
            return this->pass_on(handle);
        } catch (...) {
            go_on(RINGSIDE_DISPATCH);
            throw;
        }
#else
        return this->pass_on(handle);
#endif
    }

    RINGSIDE_IN_COROUTINE decltype(auto) await_resume()
    {
        go_on(RINGSIDE_DISPATCH);
        return this->awaiter.await_resume();
    }

    void go_on(const void *from) noexcept
    {
        self.abandon_callee();
        ringside_frame_await(&self.frame, nullptr, 0);
        if (suspended)
            ringside_task_resume(self.task(), &self.frame, from);
        else if (calling)
            ringside_frame_resume(self.task(), &self.frame, from);
    }

    state &self;
    state *child;
    bool calling = false;
    bool suspended = false;
};
} // namespace detail

/*
 * Labels for the task, from `co_await` of this until it goes out of scope. They add to those that
 * the task has, up to eight in all. The texts are borrowed.
 *
 *     ringside::labels labels{{"route", route}};
 *     co_await labels;
 */
class labels : detail::label_scope
{
  public:
    labels(std::initializer_list<ringside_label> list) noexcept
    {
        for (const ringside_label &label : list)
            add(label);
        own_count = count;
    }
    labels(const labels &) = delete;

    ~labels()
    {
        if (root)
            root->end_scopes(this);
    }

    void apply(const detail::state &coroutine) noexcept
    {
        if (root)
            return;
        root = coroutine.root;
        depth = coroutine.frame.depth;
        outer = std::exchange(root->scopes, static_cast<label_scope *>(this));
        count = own_count;
        for (size_t i = 0; outer && i < outer->count; i++)
            add(outer->items[i]);
        ringside_task_label(&root->own, items, count);
    }

  private:
    void add(const ringside_label &label) noexcept
    {
        for (size_t i = 0; i < count; i++)
            if (std::strcmp(items[i].key, label.key) == 0)
                return;
        if (count < sizeof(items) / sizeof(items[0]))
            items[count++] = label;
    }

    size_t own_count;
};

template <class Promise> struct traced : Promise {
    using Promise::Promise;

    auto initial_suspend(detail::place at = {})
    {
        ringside_frame_init(&ringside_state.frame, nullptr, at.function);
        auto make = [this]() -> decltype(auto) { return Promise::initial_suspend(); };
        return detail::first_awaiter<Promise, decltype(make())>(ringside_state, make);
    }

    auto final_suspend() noexcept
    {
        ringside_state.finish();
        auto make = [this]() -> decltype(auto) { return Promise::final_suspend(); };
        return detail::last_awaiter<Promise, decltype(make())>(make);
    }

    /* If the promise throws the exception on, the coroutine never reaches final_suspend. */
    void unhandled_exception()
    {
        struct unless_returned {
            detail::state *coroutine;
            ~unless_returned()
            {
                if (coroutine)
                    coroutine->finish();
            }
        } guard{&ringside_state};
        ringside_state.failed = true;
        Promise::unhandled_exception();
        guard.coroutine = nullptr;
    }

    template <class Value> auto await_transform(Value &&value, detail::place at = {})
    {
        return awaiting(at, detail::state_of(value), [&]() -> decltype(auto) {
            if constexpr (requires(Promise &base) {
                              base.await_transform(std::forward<Value>(value));
                          })
                return Promise::await_transform(std::forward<Value>(value));
            else
                return std::forward<Value>(value);
        });
    }

    std::suspend_never await_transform(labels &scope) noexcept
    {
        scope.apply(ringside_state);
        return {};
    }

    template <class Value> auto yield_value(Value &&value, detail::place at = {})
    {
        return awaiting(at, nullptr, [&]() -> decltype(auto) {
            return Promise::yield_value(std::forward<Value>(value));
        });
    }

    detail::state ringside_state;

  private:
    template <class Make> auto awaiting(detail::place at, detail::state *child, Make make)
    {
        ringside_frame_await(&ringside_state.frame, at.file, at.line);
        return detail::body_awaiter<Promise, decltype(make())>(ringside_state, child, make);
    }
};

/*
 * Optional, for a scheduler that is handed a task: the task then has the running one as its parent,
 * and its time in the queue counts as waiting.
 */
template <class Task> void spawned(const Task &task) noexcept
{
    if (detail::state *coroutine = detail::state_of(task))
        coroutine->spawn();
}
} // namespace ringside

#endif
