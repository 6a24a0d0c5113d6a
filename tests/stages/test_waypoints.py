import numpy as np
import pytest
import xarray as xr

from support import new_study, result, result_path, steps, work_through, write_lossless
from surgtwin.demo.operation import Operation
from surgtwin.demo.phantom import Phantom
from surgtwin.inputs.study import Experiment
from surgtwin.stages import masks
from surgtwin.stages.base.registry import load_study
from surgtwin.stages.base.runner import compute


def test_a_rerun_starts_at_the_last_waypoint_before_the_change_and_gives_what_a_clean_run_gives(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(masks, "_WAYPOINT_S", 2)
    monkeypatch.setattr(masks, "_WAYPOINT_BYTES_PER_S", 1e9)
    monkeypatch.setitem(masks._BLOCK, "fast", 2)
    root, phantom = new_study(tmp_path), Phantom(Operation(1), 320, 180)
    write_lossless(root / "videos/v.mp4", [phantom.view(n / 2).rgb for n in range(5)], rate=1)

    def starts_at(*rows):
        (root / "prompts/v.csv").write_text(
            "\n".join(["time_s,instance,x,y,kind", "0,gallbladder,135,85", *rows])
        )
        work_through(root, ["prompts"])
        step, store, positions = steps(root)["v: masks"], load_study(root).store, []
        compute(store, step.job, lambda done, total: positions.append(done))
        step.publish(store)
        return positions[0]

    assert starts_at() == 0
    assert starts_at("3,hook,250,140") == 2
    assert starts_at("3,hook,250,140", "4,gallbladder,,,gone") == 4
    reused = result(root, "v", "masks")
    assert reused["present"].sum("frame").to_numpy()[[0, 5]].tolist() == [4, 2]

    assert len(kept := set(root.glob("store/work/waypoints/*/*/*"))) == 2
    work_through(root, ["masks"], experiment=Experiment.of("any", "hue-1"))
    assert set(root.glob("store/work/waypoints/*/*/*")) == kept

    # A damaged result lends nothing.
    (result_path(root, "v", "masks") / "mask/c/0/0/0/0").unlink()
    assert starts_at("3,hook,250,140", "4,gallbladder,,,gone") == 0
    xr.testing.assert_identical(result(root, "v", "masks"), reused)


@pytest.mark.parametrize("state_bytes", [400_000, 4_000_000, 37_000_000])
def test_waypoints_stay_within_their_share_of_the_twins_disk(state_bytes):
    time_s, state = np.arange(7200.0), {"memory": np.empty(state_bytes, np.uint8)}
    kept = sum(masks._is_waypoint(time_s, range(n, n + 16), state) for n in range(0, 7200, 16))
    assert 3 <= kept < 60
    assert kept * state_bytes / len(time_s) <= 20_000
