"""What moving a population costs, over what scoring it costs, on one thread: python populations.py [SET ...]"""

import sys
import time
from collections import Counter

from common import load_dataset, print_table

from hpcfs.data.arguments import build_sample_set
from hpcfs.preprocessing.preprocessor import Preprocessor
from hpcfs.selection.filter_cache import FilterCache
from hpcfs.selection.parameters import MethodSettings
from hpcfs.selection.registry import METHODS
from hpcfs.selection.selector import select_panel
from hpcfs.selection.task import SelectionTask, StageRunner


class TimedRunner(StageRunner):
    def run_search(self, create_stage):
        stage, self.seconds = create_stage(), Counter()
        while stage.progress < 1:
            start = time.process_time()
            masks = stage.ask()
            asked = time.process_time()
            results = stage.evaluate(masks)
            scored = time.process_time()
            stage.tell(results)
            self.seconds.update(moving=asked - start + time.process_time() - scored, scoring=scored - asked)
        return stage.get_result()


def measure_time_ratios(name, methods):
    preprocessor, runner = Preprocessor(build_sample_set(*load_dataset(name))), TimedRunner()
    for evaluations in (200, 4000):  # the first loads the kernels
        filters = FilterCache(SelectionTask(preprocessor, MethodSettings(evaluations=evaluations), runner=runner))
        results = []
        for method in methods:
            select_panel(METHODS[method], filters)
            results.append(runner.seconds["moving"] / runner.seconds["scoring"])
    return results


if __name__ == "__main__":
    sets = sys.argv[1:] or ["mirna-blood", "mirna-alzheimer", "colon", "leukemia", "lung"]
    methods = [name for name, method in METHODS.items() if "particles" in method.uses]
    print_table(list(zip(methods, *(measure_time_ratios(name, methods) for name in sets))), "method", *sets)
