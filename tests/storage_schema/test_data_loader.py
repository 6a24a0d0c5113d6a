import pytest
from torch.utils.data import DataLoader

import surgtwin
from support import new_study, number_in, numbered, work_through, write_lossless


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_data_loaders_workers_read_results_after_their_parent_has(tmp_path, start):
    write_lossless(new_study(tmp_path) / "videos/v.mp4", map(numbered, range(4)), rate=1)
    work_through(tmp_path, ["frames"])
    rgb = surgtwin.open(tmp_path, "v")["frames/rgb"]
    assert number_in(rgb[3].values) == 3
    options = {"num_workers": 1, "multiprocessing_context": start, "timeout": 60}
    loader = DataLoader(rgb, batch_size=None, collate_fn=type(rgb).to_numpy, **options)
    assert [number_in(picture) for picture in loader] == [0, 1, 2, 3]
