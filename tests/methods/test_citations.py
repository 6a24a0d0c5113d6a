import numpy as np
import pytest

from surgtwin.methods.surgx.citations import named_in, supported_by_twin

TRACKED = [
    "gallbladder",
    "grasper",
    "left grasper",
    "bipolar",
    "clipper",
    "scissors",
    "specimen bag",
    "trowel",
]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("the blue jaws of the bipolar forceps", {"bipolar"}),
        ("a clip applier with a clip loaded", {"clipper"}),
        ("Two graspers hold the bag open", {"grasper", "specimen bag"}),
        ("the left grasper lifts the gallbladder", {"left grasper", "gallbladder"}),
        ("scissors and trowels", {"scissors", "trowel"}),
        ("a metal clip on unhooked tissue", set()),
    ],
)
def test_the_instruments_of_a_text_are_found_under_their_usual_words(text, names):
    assert set(named_in(text, TRACKED)) == names


def test_a_concept_holds_only_where_all_that_it_names_is_in_view():
    in_view = {"hook": np.array([1, 1, 0], bool), "grasper": np.array([0, 1, 1], bool)}
    found = supported_by_twin(["smoke", "the hook", "a grasper and a hook", "a trocar"], in_view, 3)
    assert found.T.astype(int).tolist() == [[1, 1, 1], [1, 1, 0], [0, 1, 0], [0, 0, 0]]
