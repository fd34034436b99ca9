"""Works in a greenlet, whose C stack lies on that of the functions that started it."""
import sys
import time

import greenlet


def crunch():
    end = time.thread_time() + 0.4
    while time.thread_time() < end:
        sum(range(1000))
        for _ in range(1000):
            pass


def task():
    crunch()


def main():
    greenlet.greenlet(task).switch()


if sys.argv[1] == "function":
    main()
else:
    greenlet.greenlet(task).switch()
