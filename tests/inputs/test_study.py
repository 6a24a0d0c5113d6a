import re

import pytest

from support import new_study, surgtwin
from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.settings import ModelRecipeSettings
from surgtwin.stages.base.registry import create_study, load_study, settings_class, settings_template
from surgtwin.storage_schema import StoreError


def test_the_template_shows_every_key_and_the_true_defaults(tmp_path):
    lines = settings_template().splitlines()
    uncommented = [re.sub(r"^# (\w+ = |\[\S+\] )", r"\1", line) for line in lines]
    defaults = [line for line in uncommented if not re.search(r"[=\]] .*for example", line)]
    assert load_study(new_study(tmp_path, "\n".join(defaults))).settings == settings_class()()
    everything = load_study(new_study(tmp_path, "\n".join(uncommented))).settings
    shown, every = (everything.model_dump(exclude_unset=only) for only in (True, False))
    training = shown.pop("training")
    assert {*training, *training["dt-former"]} >= set(ModelRecipeSettings.model_fields)
    assert shown == {section: keys for section, keys in every.items() if section != "training"}


@pytest.mark.parametrize(
    ("name", "ends"),
    [("40/40", (1, 40, 41, 80)), ("32/8/40", (1, 32, 33, 40, 41, 80)), ("40/8/32", (1, 40, 41, 48, 49, 80))],
)
def test_cholec80s_splits_are_known_by_name(tmp_path, name, ends):
    split = load_study(new_study(tmp_path, f"[split]\nname = '{name}'")).settings.split
    parts = [part for part in (split.train, split.val, split.test) if part]
    assert [video for part in parts for video in (part[0], part[-1])] == [f"video{n:02}" for n in ends]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[masks]\nprofil = 'fast'", r"not a known key of \[masks\]. Did you mean 'profile'"),
        ("[mask]", "Did you mean 'masks'"),
        ("[masks]\nprofile = 'quick'", "'fast' or 'reference'"),
        ("[frames]\nfps = 0", r"\[frames\] fps = 0: .*greater than or equal to 0.001"),
        ("[frames]\nfps = 1e300", "less than or equal to 1000"),
        ("[frames]\nnumbering_fps = 1e-300", "greater than"),
        pytest.param("x = " + "[" * 5000 + "]" * 5000, "nested far deeper", id="deep"),
        pytest.param("[training]\nseed = " + "9" * 5000, "not valid TOML", id="long"),
        ("[frames]\nfps = true", r"\[frames\] fps = True"),
        ("[frames]\nfps = 0,5", "not valid TOML.*line 2"),
        ("[split]\ntrain = 'a'", "a list"),
        ("[split]\ntrain = ['a']\ntest = ['a']", "a may be listed only once"),
        ("[split]\nname = '40/40'\ntest = ['a']", "a name or lists of videos, not both"),
        ("[models]\ngru = 'gru.py'", "FILE.py:CLASS"),
        ("[procedure]\ninstances = ['a b', 'A_B']", "same apart from case"),
        ("[frames]\nfps = -1\n[depth]\nx = 1", r"(?s)fps = -1.*key of \[depth\]"),
    ],
)
def test_wrong_settings_are_explained(tmp_path, text, message):
    with pytest.raises(SettingsError, match=message):
        load_study(new_study(tmp_path, text))


def test_init_keeps_existing_settings(tmp_path):
    create_study(new_study(tmp_path, "\ufeff[frames]\r\nfps = 2\r\n"))
    assert load_study(tmp_path).settings.frames.fps == 2


def study_with(root, files, settings=""):
    for name in files:
        (path := new_study(root, settings) / name).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return load_study(root)


def operations(root, files, settings=""):
    study = study_with(root, [f"videos/{name}" for name in files.split("|")], settings)
    return {name: [path.name for path in study.recording(name).files().values()] for name in study.videos}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("Fall 7.ü.MP4|._Fall 7.ü.MP4|Thumbs.db|notes.txt|@eaDir/a/1.jpg", {"Fall 7.ü": ["Fall 7.ü.MP4"]}),
        ("Mu\u0308ller.mov|手術.Avi", {"Müller": ["Mu\u0308ller.mov"], "手術": ["手術.Avi"]}),
        ("2024/a/case1.mp4|2024/a/case2.mp4", {"case1": ["case1.mp4"], "case2": ["case2.mp4"]}),
        ("site/left.mp4|site/right.mp4|site/IMG1.jpg", {"left": ["left.mp4"], "right": ["right.mp4"]}),
        ("2024/op/Teil 2.MPG|2024/op/Teil 1.MPG|2024/op/Thumbs.db", {"op": ["Teil 1.MPG", "Teil 2.MPG"]}),
        ("case7/case7_part1.mp4|case7/case7_part2.mp4", {"case7": ["case7_part1.mp4", "case7_part2.mp4"]}),
        ("|".join(f"op/part{n}.ts" for n in range(1, 11)), {"op": [f"part{n}.ts" for n in range(1, 11)]}),
        ("op/part1.mp4", {"op": ["part1.mp4"]}),
        ("case7/case7_1.mp4|case7/Photos/IMG1.jpg", {"case7": ["case7_1.mp4"]}),
        ("op/17.mp4", {"17": ["17.mp4"]}),
    ],
)
def test_recordings_are_found_at_any_depth_among_stray_files(tmp_path, files, expected):
    assert operations(tmp_path, files) == expected


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("b.avi|b.mkv", r"videos/b\.avi and videos/b\.mkv share a name"),
        ("x/Case.mp4|y/z/case.mp4", r"videos/x/Case\.mp4 and videos/y/z/case\.mp4 share a name"),
        ("op/1.mp4|op/2.mp4|op/4.mp4", r"op/4\.mp4 seems to be part 4 .* part 3 is missing"),
        ("op/part2.mp4|op/part3.mp4", "part 1 is missing"),
        ("op/part1.mp4|op/part1.mkv", "are the same part"),
        ("March/2024-03-01.mp4|March/2024-03-02.mp4", "could be parts"),
        ("2024/4711_1.mp4|2024/4823_2.mp4", "could be parts"),
        ("2024/4711 part1.mp4|2024/4823 part2.mp4", "could be parts"),
        ("patient/patient_1.mp4|patient/patient_2.mp4", "could be parts"),
        ("op/VID001.mp4|op/VID002.mp4", r"Set \[frames\] subfolders"),
        ("op/part1.mp4|op/summary.mp4", r"Set \[frames\] subfolders"),
        ("op/1.jpg|op/preview.mp4", r"preview\.mp4 lies among pictures"),
        ("M\udcfcller.mp4", "must be UTF-8"),
    ],
)
def test_what_could_be_misread_is_refused(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        operations(tmp_path, files, "frames.numbering_fps = 1")


@pytest.mark.parametrize(("meaning", "names"), [("parts", ["op"]), ("operations", ["VID011", "VID012"])])
def test_a_setting_says_what_the_files_of_a_subfolder_are(tmp_path, meaning, names):
    assert (
        list(operations(tmp_path, "op/VID011.mp4|op/VID012.mp4", f"frames.subfolders = '{meaning}'")) == names
    )


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("x/op.avi|x/op.mp4", "are the same part"),
        ("x/c7.mp4|x/c7_2.mp4|x/c7_4.mp4", "part 3 is missing"),
        ("c7/c7.mp4|c7/c7_3.mp4", "part 2 is missing"),
        ("x/VID001.mp4|x/VID003.mp4", "part 2 is missing"),
        ("x/VID001.mp4|x/highlights.mp4", "not named as parts"),
    ],
)
def test_files_that_are_said_to_be_parts_must_still_be_one_whole_series(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        operations(tmp_path, files, "frames.subfolders = 'parts'")


def test_prompts_and_labels_are_found_in_any_case_and_those_of_no_video_are_reported(tmp_path):
    files = ["videos/Fall Ü.mp4", "prompts/fall u\u0308.CSV", "labels/2024/FALL Ü_Phase.xlsx"]
    strays = ["prompts/Fal Ü.csv", "prompts/Fall Ü.xlsx", "labels/other-tool.txt"]
    study = study_with(tmp_path, [*files, *strays, "labels/~$FALL Ü_Phase.xlsx", "labels/Thumbs.db"])
    assert [study.prompts_file("Fall Ü"), study.labels_file("Fall Ü")] == [tmp_path / n for n in files[1:]]
    assert surgtwin("status", tmp_path, "--json").stderr.splitlines() == [
        "prompts/Fal Ü.csv matches no video. Is it of 'Fall Ü'?",
        "prompts/Fall Ü.xlsx is not read, because of its ending.",
        "labels/other-tool.txt matches no video.",
    ]
    with pytest.raises(InputError, match="are both of Fall Ü"):
        study_with(tmp_path, ["labels/Fall Ü-phase.txt"]).labels_file("Fall Ü")


def test_a_name_cannot_lead_outside_the_store(tmp_path):
    with pytest.raises(StoreError, match="is a path"):
        load_study(new_study(tmp_path)).store.publish("../../escaped", [])
