import json

import numpy as np
import pytest

from surgtwin.inputs import InputError
from surgtwin.inputs.concepts.lists import SETS, concept_set, read_concepts
from surgtwin.inputs.concepts.phase_texts import phase_texts
from surgtwin.inputs.labels.triplets import TRIPLETS, TripletLabels
from surgtwin.inputs.settings import Procedure


def test_the_sets_have_their_sizes_and_the_authors_files_are_read(data):
    assert [len(concept_set(name)) for name in SETS] == [30, 100, 270]
    authors = set(read_concepts(data / "surgx/CholecT45-W.json"))
    assert len(authors & set(concept_set("words"))) >= 27
    assert len(read_concepts(data / "surgx/ChoLec-270.json")) == 270
    assert (
        phase_texts(Procedure().phases, data / "surgx/phase_prompts.json")[2].word == "clipping and cutting"
    )


def test_the_triplets_are_in_the_order_of_the_datasets_numbers(data):
    published = (data / "formats/cholect50/triplets.txt").read_text().split()
    ours = [",".join([t.instrument, t.verb or "null verb", t.target or "null target"]) for t in TRIPLETS]
    assert ours == [line.replace("_", " ") for line in published]


def test_both_triplet_formats_give_the_same_captions_and_nothing_between_their_rows(data, tmp_path):
    labels = TripletLabels.read(data / "formats/cholect50/VID68.json")
    rows = np.c_[labels.time_s, labels.active].astype(int)
    np.savetxt(tmp_path / "VID68-triplet.txt", rows, '"%.3f"', ",", newline="\r\n")
    for each in (labels, TripletLabels.read(tmp_path / "VID68-triplet.txt")):
        known = each.at(np.array([16.0, 19.0]))
        assert {text for text, flags in known.items() if flags[0] and " the " not in text} == {
            *("grasper", "grasping", "retracting", "idling", "gallbladder", "liver")
        }
        assert known["I use the grasper to retract the liver."][0] == 1
        assert np.isnan(known["hook"][1])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a-triplet.txt", "0,1,0\n", "line 1: a row is the second"),
        ("a-triplet.txt", "", "has no rows"),
        ("a.json", json.dumps({"annotations": {"0": [[100] + [0] * 14]}}), "frame 0 needs rows"),
        ("a.json", "[]", "not a CholecT50 label file"),
    ],
)
def test_a_wrong_triplet_file_is_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        TripletLabels.read(tmp_path / name)
