"""A procedure with its own phases and instances, from a surgeon's spreadsheet to the report."""

import pandas as pd

from support import edit, result, steps, train, work_through
from surgtwin.exchange.export_files import export_phases
from surgtwin.report.site import write_report
from surgtwin.stages.base.registry import load_study


def test_settings_alone_take_it_through_every_stage(copy, without_prefect):
    for path in [copy / "videos/seen.mp4", *copy.glob("labels/*"), *copy.glob("prompts/*")]:
        path.unlink()
    own = '[procedure]\ninstances = ["uterus", "needle_holder"]\nphases = ["+Präparation", "=Naht"]'
    for old, new in (
        ("[procedure]", own),
        ('train = ["seen"]', 'train = ["unseen"]'),
        ('test = ["unseen"]', ""),
        ("[training]\n", "[training]\nwidth = 32\nheads = 2\ndepth = 1\nepochs = 2\n"),
    ):
        edit(copy / "surgtwin.toml", old, new)
    end = result(copy, "unseen", "frames").sizes["frame"]
    (copy / "labels/unseen.csv").write_text(f"Start;End;Phase\n0:00;0:03;PRÄPARATION\n0:03;{end};Naht")
    (copy / "prompts/unseen.csv").write_text("time_s,instance,x,y\n0,Uterus,300,130\n3,Needle Holder,450,280")

    train(copy, "dt-former")
    work_through(copy)
    assert {step.state for step in steps(copy).values()} == {"current"}
    assert result(copy, "unseen", "masks")["present"].sel(instance="uterus")[0]
    assert result(copy, "unseen", "concepts")["concept"][:2].to_numpy().tolist() == [
        "uterus",
        "needle holder",
    ]

    study = load_study(copy)
    assert write_report(study, (), copy / "report") == []
    pages = "".join(page.read_text() for page in copy.glob("report/*.html")).casefold()
    assert "uterus" in pages
    assert "gallbladder" not in pages

    export_phases(study, "dt-former", ["unseen"], copy / "export")
    exported = pd.read_csv(copy / "export/unseen-phase.txt", sep="\t")["Phase"]
    assert set(exported) <= {"'+Präparation", "'=Naht"}
