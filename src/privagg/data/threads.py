"""A parallel `map` for short tasks that release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor


def map_in_threads[Task, T](function: Callable[[Task], T], tasks: Sequence[Task], max_threads: int = 64) -> list[T]:
    """Applies `function` to each task and returns the results in order. No pool outlives a call, so it is fork-safe.

    The calling thread is a worker too, and each thread has one future. `Executor.map` would double a short pass.
    """
    if (thread_count := min(os.process_cpu_count() or 1, len(tasks), max_threads)) <= 1:
        return list(map(function, tasks))
    pending = iter(range(len(tasks)))
    results: dict[int, T] = {}
    failures: dict[int, Exception] = {}

    def run_tasks() -> None:
        try:
            for index in pending:
                results[index] = function(tasks[index])
        except Exception as failure:
            failures[index] = failure
        finally:
            deque(pending, maxlen=0)  # After a failure or Ctrl-C, no thread starts another task.

    with ThreadPoolExecutor(thread_count - 1) as pool:
        futures = [pool.submit(run_tasks) for _ in range(thread_count - 1)]
        run_tasks()
        for future in futures:
            future.result()
    if failures:
        raise failures[min(failures)]  # The error that a sequential run would raise.
    return [results[index] for index in range(len(tasks))]
