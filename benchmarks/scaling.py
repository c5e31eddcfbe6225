"""Projects jobs to 64 ranks: python scaling.py [dorothea|long] [cso|sfla]

A real search runs on a simulated worker group: each rank's partition is run in turn and timed, and the clock
moves on by the slowest partition plus the message. What happens between messages is serial.
"""

import heapq
import math
import pickle
import sys
import time
from collections import Counter

from commands import time_job
from common import get_data_path, load_dataset, print_table
from earlier import generate_dense

from hpcfs.data.arguments import build_sample_set
from hpcfs.parallel.groups import MIN_DISPATCH_RANKS, WorkerGroup, assign_ranks, get_partition
from hpcfs.parallel.world import plan_groups
from hpcfs.preprocessing.preprocessor import Preprocessor
from hpcfs.selection.filter_cache import FilterCache
from hpcfs.selection.parameters import MethodSettings
from hpcfs.selection.registry import METHODS
from hpcfs.selection.selector import select_panel
from hpcfs.selection.task import SelectionTask

RANKS, SPLITS = 64, 11
CALL_SECONDS, HOP_SECONDS, BYTES_PER_SECOND = 8e-6, 19e-6, 1.4e9
"""From network.py: an exchange within a host, what TCP adds to it, and TCP's rate. Each doubling takes one hop."""
LONG = {"cso": (2500, 20_000), "sfla": (4000, 2000)}


class SimulatedGroup(WorkerGroup):
    def __init__(self, size, prunings):
        """`prunings` keeps each frog and its seconds, so that groups of several sizes compute it once."""
        self.size, self.prunings, self.spent = size, prunings, Counter()

    def fill(self, out, compute):
        entered, times = time.process_time(), [0.0]
        for start, stop in (get_partition(len(out), rank, self.size) for rank in range(self.size)):
            if start < stop:
                began = time.thread_time()
                compute(start, stop)
                times.append(time.thread_time() - began)
        self._record_exchange(entered, max(times), out.nbytes)

    def _time_call(self, function, item):
        if isinstance(item, tuple) and item in self.prunings:
            return self.prunings[item]
        began = time.thread_time()
        result = function(item), time.thread_time() - began
        self.prunings.update({item: result} if isinstance(item, tuple) else {})
        return result

    def map(self, function, items):
        entered, timings = time.process_time(), [self._time_call(function, item) for item in items]
        if len(items) > self.size >= MIN_DISPATCH_RANKS:
            ends = [0.0] * (self.size - 1)
            for _, seconds in timings:
                heapq.heapreplace(ends, ends[0] + seconds + 2 * (CALL_SECONDS + HOP_SECONDS))
        else:
            ends = [0.0] * self.size
            for owner, (_, seconds) in zip(assign_ranks(len(items), self.size), timings):
                ends[owner] += seconds
        results = [result for result, _ in timings]
        self._record_exchange(entered, max(ends), len(pickle.dumps(results)))
        return results

    def _record_exchange(self, entered, slowest, size):
        self.spent.update(slowest=slowest, messages=1, bytes=size, inside=time.process_time() - entered)


def simulate_search(method, samples, size, prunings):
    workers, start = SimulatedGroup(size, prunings), time.process_time()
    select_panel(METHODS[method], FilterCache(SelectionTask(Preprocessor(samples), MethodSettings(), workers)))
    spent = workers.spent
    spent["serial"] = time.process_time() - start - spent["inside"]
    latency = CALL_SECONDS + HOP_SECONDS * math.log2(size)
    spent["network"] = latency * spent["messages"] + spent["bytes"] / BYTES_PER_SECOND
    spent["seconds"] = spent["serial"] + spent["slowest"] + spent["network"] * (size > 1)
    return spent


def warm_up(method, samples):
    """Load or compile the kernels, also those that only a large group calls."""
    settings = MethodSettings(pool_cap=20, evaluations=150, frogs=1, memeplexes=1, shuffles=0)
    for size in (1, RANKS):
        select_panel(
            METHODS[method], FilterCache(SelectionTask(Preprocessor(samples), settings, SimulatedGroup(size, {})))
        )


def measure_fixed_seconds():
    """Return what is taken to be serial: starting, reading, the q-values, and the tables and the report."""
    return min(time_job(1, get_data_path("dorothea"), "--runs", 0, "--method", "f-score")[0] for _ in range(3))


def print_projections(rows):
    rows = [
        [*row[:2], one, many, one / many, *(spent[part] for part in ("serial", "network"))]
        for *row, one, many, spent in rows
    ]
    print_table(rows, "method", "job", "1 rank (s)", f"{RANKS} ranks (s)", "speed-up", "serial (s)", "network (s)")


def project_dorothea(method):
    samples, prunings, fixed = build_sample_set(*load_dataset("dorothea")), {}, measure_fixed_seconds()
    warm_up(method, samples)
    group_size = RANKS / plan_groups(SPLITS, RANKS)[-1]
    runs = {
        size: simulate_search(method, samples, size, prunings)
        for size in (1, math.floor(group_size), math.ceil(group_size), RANKS)
    }
    one, small, large, full = (run["seconds"] for run in runs.values())
    # A held-out run is taken to cost four fifths of the final one, which gets one of the larger groups.
    print_projections(
        [
            [method, "one search", fixed + one, fixed + full, runs[RANKS]],
            [method, "eleven splits", fixed + 9 * one, fixed + max(large, 0.8 * small), runs[math.ceil(group_size)]],
        ]
    )


def project_long(method):
    samples, prunings, fixed = build_sample_set(*generate_dense(*LONG[method])), {}, measure_fixed_seconds()
    warm_up(method, samples)
    one, many = (simulate_search(method, samples, size, prunings) for size in (1, RANKS))
    print_projections(
        [[method, "{:,} x {:,}".format(*LONG[method]), fixed + one["seconds"], fixed + many["seconds"], many]]
    )


if __name__ == "__main__":
    for part_name in sys.argv[1:2] or ["dorothea", "long"]:
        for name in sys.argv[2:] or ["cso", "sfla"]:
            globals()[f"project_{part_name}"](name)
