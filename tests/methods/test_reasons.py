"""Concepts of the twin: their words are true, and only associations that hold elsewhere are kept."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from fact_check import false_facts
from surgtwin.inputs.settings import Procedure
from surgtwin.methods.surgx.association import associate
from surgtwin.methods.surgx.probe import ExampleSelection, ProbeSet
from surgtwin.methods.surgx.reasons import Reasoner
from surgtwin.methods.surgx.twin_concepts import TwinFacts, twin_concepts

INSTANCES = ("gallbladder", "left_grasper", "top_grasper", "hook", "scissors", "clipper")
ONLINE, OFFLINE = (twin_concepts(Procedure(instances=INSTANCES), offline=each) for each in (False, True))
NAMES = list(map(str, ONLINE))


def scene(present, step_s=1.0):
    distance = np.where(present & present[:, :1], np.arange(len(present))[:, None] % 3 / 50, np.nan)
    arrays = {"area": (("frame", "instance"), present * 0.1), "distance": (("frame", "instance"), distance)}
    return xr.Dataset(
        arrays, {"time_s": ("frame", np.arange(len(present)) * step_s), "instance": list(INSTANCES)}
    )


def flickering(seed, frames=160):
    random = np.random.default_rng(seed)
    spells = (random.random((frames // 20, len(INSTANCES))) < 0.3).repeat(20, 0)
    return spells ^ (random.random(spells.shape) < random.random(len(INSTANCES)) * 0.15)


def stretches(**rows):
    return np.column_stack([np.isin(np.arange(1400), rows.get(name, ())) for name in INSTANCES])


@given(st.integers(0, 10**6), st.sampled_from([0.5, 1.0, 4.0]))
def test_every_sentence_is_true_wherever_its_concept_holds(seed, step_s):
    twin = scene(flickering(seed), step_s)
    facts = TwinFacts.of({"scene": twin})
    holding = np.argwhere(facts.holds(OFFLINE))
    for row, concept in np.random.default_rng(seed).permutation(holding)[:60]:
        assert false_facts(f"A phase: {facts.sentence(OFFLINE[concept], row)}.", row, twin) == []


def test_the_checker_finds_false_facts():
    twin = scene(stretches(hook=range(1270), clipper=range(1300, 1400)))
    wrong = [
        "the clipper has been in view for 50 s",
        "the hook left at 21:00",
        "the hook has not been seen yet",
    ]
    assert false_facts(f"A phase: {', '.join(wrong)}.", 1340, twin) == wrong


@given(st.integers(0, 10**6), st.integers(1, 159))
def test_an_online_models_concepts_know_nothing_of_later_frames(seed, frames):
    whole, cut = (
        TwinFacts.of({"scene": scene(flickering(seed)[:stop])}).holds(ONLINE) for stop in (None, frames)
    )
    np.testing.assert_array_equal(whole[:frames], cut)


def test_contributions_are_summed_by_concept_and_one_that_does_not_hold_is_not_cited():
    facts = TwinFacts.of({"scene": scene(stretches(hook=range(1270), clipper=range(1300, 1400)))})
    follows = [
        "hook just left",
        "clipper in view",
        "clipper in view",
        "scissors in view",
        "grasper not used yet",
    ]
    reasoner = Reasoner(facts, ONLINE, np.array([[name == each for name in NAMES] for each in follows]) * 0.8)
    cited, carried = reasoner.cite(np.array([[3.0, 2, 2, 7, -9]]), np.array([1340]))
    assert reasoner.sentence("ClippingCutting", cited[0], 1340) == (
        "Clipping and cutting: the clipper has been in view for 40 s, and the hook left at 21:10."
    )
    assert carried[0] == pytest.approx(0.5)


def test_an_association_that_one_video_alone_suggests_is_dropped():
    """The neuron follows the clipper.

    In one long stretch of one video, the scissors happen to be there too.
    """

    def video(scissors):
        twin = scene(present := stretches(clipper=range(300, 500), scissors=scissors))
        activation = (("frame", "neuron"), present[:, -1:].astype("f4"))
        return {"scene": twin, "phase": xr.Dataset({"activation": activation, "time_s": twin["time_s"]})}

    videos = [video(range(300, 500)), video(range(900, 950))]
    found = associate(ProbeSet(videos), (), lambda each: TwinFacts.of(each).holds(ONLINE), ExampleSelection())
    clipper, scissors = NAMES.index("clipper in view"), NAMES.index("scissors in view")
    assert found.score[0, scissors] > 1
    assert found.assigned[0, [clipper, scissors]].tolist() == [True, False]
    assert not associate(
        ProbeSet(videos[:1]), (), lambda each: TwinFacts.of(each).holds(ONLINE), ExampleSelection()
    ).assigned.any()


def test_a_rare_instrument_that_drives_a_neuron_is_named_beside_what_holds_for_long():
    """The neuron is somewhat active once the hook has gone, and the scissors are a planted shortcut."""
    twin = scene(present := stretches(hook=range(700), scissors=range(900, 920)))
    activation = ((np.arange(1400) > 710) + 1.5 * present[:, 4])[:, None].astype("f4")
    video = {
        "scene": twin,
        "phase": xr.Dataset({"activation": (("frame", "neuron"), activation), "time_s": twin["time_s"]}),
    }
    found = associate(
        ProbeSet([video] * 2), (), lambda each: TwinFacts.of(each).holds(ONLINE), ExampleSelection()
    )
    reasoner = Reasoner(TwinFacts.of(video), ONLINE, np.where(found.assigned, found.effect, 0))
    (cited,), _ = reasoner.cite(activation[[910]], np.array([910]))
    assert reasoner.sentence("Shortcut", cited, 910) == "Shortcut: the scissors have been in view for 10 s."
