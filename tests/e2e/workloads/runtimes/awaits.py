"""
Parks asyncio tasks in many ways. Usage: awaits.py COUNT [pure|busy].

Once they are parked, it writes to tasks.json what asyncio says of them, prints "ready" and waits
for a line. With `pure` the tasks are of the class that is written in Python. With `busy`, further
tasks start, move and end all the time.
"""
import asyncio
import contextlib
import gc
import json
import sys
import threading
import types

FOREVER = 10000


async def sleeper():
    await asyncio.sleep(FOREVER)


async def nested(depth):
    if depth:
        await nested(depth - 1)
    await sleeper()


async def rows():
    yield 1
    await asyncio.Queue().get()


async def reader():
    async for _ in rows():
        pass


@contextlib.asynccontextmanager
async def opened():
    yield
    await asyncio.Event().wait()


async def closer():
    async with opened():
        pass


class Reply:
    def __await__(self):
        yield from sleeper().__await__()


async def caller():
    await Reply()


def numbers():
    yield 1


@types.coroutine
def bare():
    """It has a generator on top of its stack, which it does not await."""
    future = asyncio.get_running_loop().create_future()
    for _ in numbers():
        future._asyncio_future_blocking = True
        yield future


async def yielder():
    await bare()


async def gatherer():
    await asyncio.gather(sleeper(), asyncio.get_running_loop().create_future())


async def parent():
    await asyncio.create_task(sleeper(), name="größe 計算")


async def awaiter(future):
    await future


async def brief():
    await asyncio.sleep(0)
    await asyncio.sleep(0)


async def churn():
    while True:
        await asyncio.gather(*(brief() for _ in range(20)))


def frames_of(awaited):
    """Outermost first, as (function, line)."""
    while True:
        prefix = {"coroutine": "cr", "generator": "gi", "async_generator": "ag"}.get(
            type(awaited).__name__)
        if prefix:
            frame = getattr(awaited, f"{prefix}_frame")
            yield getattr(frame.f_code, "co_qualname", frame.f_code.co_name), frame.f_lineno
            awaited = getattr(awaited, "gi_yieldfrom" if prefix == "gi" else f"{prefix}_await")
        elif type(awaited).__name__ in ("async_generator_asend", "coroutine_wrapper"):
            awaited = gc.get_referents(awaited)[0]
        else:
            return


def describe(task):
    """The name of a task is not asked for, since that may change how it is kept."""
    waiter = task._fut_waiter
    state = f"await {type(waiter).__name__}" if waiter and not waiter.done() else "ready"
    frames = list(frames_of(task.get_coro()))
    return {"state": "not started" if task in unstarted else state, "frames": frames}


async def in_thread(parked):
    task = asyncio.create_task(sleeper())
    await asyncio.sleep(0)
    asyncio.get_running_loop().call_soon(parked.set)
    await task


def start_other_loop():
    loop, parked = asyncio.new_event_loop(), threading.Event()
    threading.Thread(target=loop.run_until_complete, args=(in_thread(parked),), daemon=True).start()
    parked.wait()
    return loop


async def main(count, mode):
    loop = asyncio.get_running_loop()
    if mode == "pure":
        loop.set_task_factory(
            lambda loop, coroutine, **more: asyncio.tasks._PyTask(coroutine, loop=loop, **more))
    kinds = sleeper, lambda: nested(5), reader, closer, caller, yielder, gatherer, parent
    kept = [asyncio.create_task(kinds[i % len(kinds)]()) for i in range(count)]
    kept += [asyncio.create_task(nested(300)), asyncio.create_task(brief())]
    other = start_other_loop()
    await asyncio.sleep(0.05)
    if mode != "busy":
        woken = loop.create_future()
        kept.append(asyncio.create_task(awaiter(woken)))
        await asyncio.sleep(0)
        woken.set_result(None)
        unstarted.append(asyncio.create_task(sleeper()))
    # From 3.14, the tasks that are written in Python have a list of their own.
    pure = getattr(asyncio.tasks, "_py_all_tasks", set)()
    tasks = (asyncio.all_tasks() | asyncio.all_tasks(other) | pure) - {asyncio.current_task()}
    with open("tasks.json", "w") as file:
        json.dump({id(task): describe(task) for task in tasks}, file)
    print("ready", flush=True)
    if mode == "busy":
        await churn()
    sys.stdin.readline()
    print(json.dumps({id(task): task.get_name() for task in tasks}), flush=True)
    sys.stdin.readline()


unstarted = []
asyncio.run(main(int(sys.argv[1]), "".join(sys.argv[2:])))
