"""How many corrections does labelling take, and does its order matter? `python benchmarks/labelling.py`

A simulated surgeon labels Cholec80's videos 1 to 40 in rounds, and `twin-tcn-offline` is trained anew after
each. Videos 41 to 60 test it. An operation has one noisy twin, and no model sees its tool labels.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy import stats

from footage import data
from surgtwin.inputs.card_fields import InputShape
from surgtwin.inputs.labels.examples import read_operations
from surgtwin.inputs.settings import Settings
from surgtwin.methods.model_inputs.twin import of_presence
from surgtwin.methods.phases.course import PredictedCourse
from surgtwin.methods.phases.decoding import count_transitions
from surgtwin.methods.phases.labelling import corrections
from surgtwin.methods.phases.simulation import simulated_presence
from surgtwin.methods.tracking.sides import categories_in_view
from surgtwin.storage_schema.keys import fingerprint
from surgtwin.training.loop import fit
from surgtwin.training.phase.recipe import TrainingRecipe
from surgtwin.training.phase.recipes import RECIPES
from surgtwin.training.phase.videos import LabelledVideo, TrainingVideos
from surgtwin.training.process_group import ProcessGroup

POOL, TEST = range(40), range(40, 60)
ROUNDS = (2, 4, 6, 9, 14, 20, 29, 40)
"""How many operations are labelled at each training."""
STEP_S, LARGE_S = 4, 30
PROCEDURE = Settings().procedure
SHAPE = InputShape(len(PROCEDURE.phases), STEP_S, instances=len(PROCEDURE.instances))

Ranking = Callable[[PredictedCourse], float]
RANKINGS: dict[str, Ranking] = {
    "random": lambda course: 0,
    "wrong-seconds": lambda course: np.sum(1 - np.choose(course.predicted, course.probability.T)),
    "longest": lambda course: len(course.time_s),
    "doubt": lambda course: 1 - course.probability.max(1).mean(),
    "disagreement": lambda course: np.sum(course.predicted != course.probability.argmax(1)),
    "unusual": lambda course: course.costs[course.predicted[:-1], course.predicted[1:]].sum(),
    "surest": lambda course: course.probability.max(1).mean(),
    "balanced": lambda course: stats.entropy(course.probability.mean(0)),
}
"""The operation with the highest value is labelled first."""


@dataclass(frozen=True)
class Simulation:
    """Holds one study. Its seed gives the twins' errors, the random order and the first weights."""

    seed: int
    cache: Path
    noise: float = 1.0
    recipe: TrainingRecipe = RECIPES["twin-tcn-presence-offline"]["light"]
    """That of `twin-tcn-offline`, without the inputs for shapes and depth, which labels do not give."""

    @cached_property
    def twins(self) -> list[LabelledVideo]:
        names, twins = [f"video{number + 1:02}" for number in (*POOL, *TEST)], []
        for number, each in enumerate(read_operations(data() / "cholec80-labels", names, Settings(), None)):
            in_view = categories_in_view(each.tools, PROCEDURE.instances, each.tools.source_frame)
            random = np.random.default_rng([self.seed, number])
            present = simulated_presence(in_view, PROCEDURE.instances, 1, random, self.noise)
            feature = of_presence(present[::STEP_S])
            frames = feature.view([("feature", feature.dtype, feature.shape[1:])])[:, 0]
            twins.append(LabelledVideo(frames, np.arange(0.0, len(present), STEP_S), each.phase[::STEP_S]))
        return twins

    @cached_property
    def random_order(self) -> list[int]:
        return np.random.default_rng(self.seed).permutation(POOL).tolist()

    def logits(self, labelled: Sequence[int]) -> list[np.ndarray]:
        """Return every operation's (frames, phases) logits, from a model that has learnt from some."""
        file = self.cache / f"{fingerprint([self.seed, self.noise, repr(self.recipe), sorted(labelled)])}.npz"
        if not file.exists():
            torch.manual_seed(self.seed)
            network = self.recipe.architecture.build(SHAPE)
            self.recipe.initialise(network, self.cache)
            videos = TrainingVideos([self.twins[each] for each in sorted(labelled)], [], step_s=STEP_S)
            task, schedule = self.recipe.task(network, videos), replace(self.recipe.schedule, seed=self.seed)
            with tempfile.TemporaryDirectory() as scratch:
                fit(task, schedule, ProcessGroup(), Path(scratch, "checkpoint"), lambda done, steps: None)
            network.eval()
            np.savez(
                file, *(network.predict({"feature": each.frames["feature"]}).logit for each in self.twins)
            )
        with np.load(file) as saved:
            return list(saved.values())

    def courses(self, labelled: Sequence[int]) -> list[PredictedCourse]:
        transitions = count_transitions([self.twins[each].phase for each in labelled], SHAPE.phases)
        return [
            PredictedCourse.of_logits(twin.time_s, logit, transitions, None, offline=True)
            for twin, logit in zip(self.twins, self.logits(labelled), strict=True)
        ]

    def score(self, number: int, course: PredictedCourse) -> dict[str, float]:
        truth = self.twins[number].phase
        edits = corrections(course.time_s, course.predicted, truth)
        return {
            "accuracy": 100 * np.mean(course.predicted == truth),
            "corrections": sum(each.duration_s > LARGE_S for each in edits),
            "of any size": len(edits),
            "minutes": len(truth) * STEP_S / 60,
        }

    def label(self, ranking: Ranking, rounds: Sequence[int]) -> Iterator[dict[str, object]]:
        """Yield each round's scores, for the test videos and for those that are opened next.

        The first operations are taken at random, since there is no model yet. Chance also settles ties.
        """
        order = self.random_order.copy()
        for done, until in pairwise([*rounds, rounds[-1]]):
            courses = self.courses(order[:done])
            values = [-ranking(each) for each in courses]
            order[done:] = sorted(order[done:], key=values.__getitem__)
            for part, numbers in {"test": TEST, "opened": order[done:until]}.items():
                for number in numbers:
                    about = {"seed": self.seed, "labelled": done, "part": part}
                    yield about | self.score(number, courses[number])


def print_figures(scores: pd.DataFrame) -> None:
    """Print each order's accuracy and corrections, and its gain over the random order of the same seed."""
    test, opened = (scores[scores["part"] == part] for part in ("test", "opened"))
    # The first and the last round's models are the same in every order.
    between = test[test["labelled"].between(ROUNDS[0], ROUNDS[-1], "neither")]
    accuracy = between.pivot_table("accuracy", "seed", "order")
    gain = accuracy.drop(columns="random").sub(accuracy["random"], axis=0)
    low, high = stats.t.interval(0.95, len(gain) - 1, gain.mean(), gain.sem())
    tables = {
        "Test accuracy, by operations labelled": test.pivot_table("accuracy", "order", "labelled"),
        "Its mean gain over the random order, with a 95% interval": pd.DataFrame(
            {"gain": gain.mean(), "low": low, "high": high, "seeds ahead": (gain > 0).sum()}
        ),
        f"Corrections of more than {LARGE_S} s in the operations opened next": opened.pivot_table(
            "corrections", "order", "labelled", ["median", "mean"]
        ),
        "The same in the test videos": test.pivot_table(
            "corrections", "order", "labelled", ["median", "mean"]
        ),
        "From the tenth operation on": opened[opened["labelled"] >= 9]
        .assign(**{"two or fewer": lambda each: each["corrections"] <= 2})
        .pivot_table(["corrections", "of any size", "two or fewer"], "order", aggfunc=["median", "mean"]),
    }
    for title, table in tables.items():
        print(f"\n{title}", table.round(2).to_string(), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rankings", nargs="*", choices=RANKINGS, default=["wrong-seconds", "surest"])
    parser.add_argument("--seeds", type=int, default=16)
    parser.add_argument("--first-seed", type=int, default=100, help="Seeds 0 to 5 chose the rankings.")
    parser.add_argument("--noise", type=float, default=1.0, help="Scales the twins' errors; 0 gives none.")
    parser.add_argument(
        "--keep", type=Path, help="A folder to keep each model's logits in, to carry on from."
    )
    options, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as temporary:
        (cache := options.keep or Path(temporary)).mkdir(parents=True, exist_ok=True)
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            simulation = Simulation(seed, cache, options.noise)
            for order in ("random", *options.rankings):
                rows += [row | {"order": order} for row in simulation.label(RANKINGS[order], ROUNDS)]
            print(f"Seed {seed} is done.", flush=True)
    print_figures(pd.DataFrame(rows))


if __name__ == "__main__":
    main()
