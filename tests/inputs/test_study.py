import re

import pytest

from support import new_study
from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.settings import TEMPLATE, Settings
from surgtwin.inputs.study import Study, create_study


def test_the_template_shows_every_key_and_the_true_defaults(tmp_path):
    lines = TEMPLATE.read_text().splitlines()
    uncommented = [re.sub(r"^# (\w+ = )", r"\1", line) for line in lines]
    defaults = [line for line in uncommented if not re.search(r"= .*for example", line)]
    assert Study.load(new_study(tmp_path, "\n".join(defaults))).settings == Settings()
    everything = Study.load(new_study(tmp_path, "\n".join(uncommented))).settings
    assert everything.model_dump(exclude_unset=True) == everything.model_dump()


@pytest.mark.parametrize(
    ("name", "ends"),
    [("40/40", (1, 40, 41, 80)), ("32/8/40", (1, 32, 33, 40, 41, 80)), ("40/8/32", (1, 40, 41, 48, 49, 80))],
)
def test_cholec80s_splits_are_known_by_name(tmp_path, name, ends):
    split = Study.load(new_study(tmp_path, f"[split]\nname = '{name}'")).settings.split
    parts = [part for part in (split.train, split.val, split.test) if part]
    assert [video for part in parts for video in (part[0], part[-1])] == [f"video{n:02}" for n in ends]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[masks]\nprofil = 'fast'", r"not a known key of \[masks\]. Did you mean 'profile'"),
        ("[mask]", "Did you mean 'masks'"),
        ("[masks]\nprofile = 'quick'", "'fast' or 'reference'"),
        ("[frames]\nfps = 0", r"\[frames\] fps = 0: .*greater than 0"),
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
        Study.load(new_study(tmp_path, text))


def test_init_keeps_existing_settings(tmp_path):
    create_study(new_study(tmp_path, "\ufeff[frames]\r\nfps = 2\r\n"))
    assert Study.load(tmp_path).settings.frames.fps == 2


def test_videos_are_found_among_stray_files_and_two_of_one_name_are_refused(tmp_path):
    for name in ("Fall 7.ü.MP4", "._Fall 7.ü.MP4", "Thumbs.db", "notes.txt", "b.avi", "b.mkv"):
        (new_study(tmp_path) / "videos" / name).touch()
    study = Study.load(tmp_path)
    assert study.videos == ["Fall 7.ü", "b"]
    with pytest.raises(InputError, match=r"b\.avi and videos/b\.mkv share a name"):
        study.recording("b")
