"""The tutorial's and the notebook's own code, run as a user would run it, with Prefect and Dask."""

import os
import re
import subprocess
import sys

import nbformat
import numpy as np
from nbclient import NotebookClient

from support import ROOT, edit, result, steps

A_CLOUD = """active = "cloud"
[profiles.cloud]
PREFECT_API_URL = "http://127.0.0.1:{port}/api"
"""


def test_the_tutorials_stage_and_model_run_from_a_script_that_has_imported_prefect(copy, tmp_path):
    from surgtwin.flows.server.process import listen

    root, tutorial = copy.rename(tmp_path / "study"), (ROOT / "docs/tutorial.md").read_text()
    copy.mkdir()
    for code, name in re.findall(r"```python\n(# ([\w/]+\.py)\n.*?)```", tutorial, re.DOTALL):
        (tmp_path / name).write_text(code)
    for table, line in re.findall(r'(\n\[(?:stages|models)\]\n)(.*"\n)', tutorial):
        edit(root / "surgtwin.toml", table, table + line)
    edit(root / "surgtwin.toml", "# epochs = 10", "epochs = 6")
    edit(tmp_path / "analysis.py", "import surgtwin\n", "import prefect, surgtwin\nprint('started')\n")
    with listen(0) as cloud:  # It stands in for the server of the user's saved profile.
        (tmp_path / "profiles.toml").write_text(A_CLOUD.format(port=cloud.getsockname()[1]))
        own = {name: value for name, value in os.environ.items() if name != "PREFECT_API_URL"}
        options = {"cwd": tmp_path, "env": own | {"PREFECT_HOME": str(tmp_path)}, "timeout": 600}
        done = subprocess.run([sys.executable, "analysis.py"], capture_output=True, text=True, **options)
        cloud.setblocking(False)
        assert done.returncode == 0, done.stderr
        assert not _was_called(cloud)

    assert done.stdout.count("started") == 1  # The workers did not run the script again.
    assert float(re.search(r"gru +([\d.]+)", done.stdout)[1]) > 40  # Chance is 1 in 7.
    red = result(root, "unseen", "frames")["rgb"].to_numpy()[..., 0].mean((1, 2))
    np.testing.assert_allclose(result(root, "unseen", "redness")["level"], red)
    edit(root / "surgtwin.toml", 'model = "dt-former"', 'model = "gru"')
    assert steps(root)["unseen: phase"].computed
    edit(root / "redness.py", "channel=0", "channel=1")
    assert "trained with another [stages] redness" in steps(root)["unseen: phase"].reason


def _was_called(listener):
    try:
        return bool(listener.accept())
    except BlockingIOError:
        return False


def test_the_notebook_runs_and_shows_its_progress_in_one_output(copy, tmp_path):
    (tmp_path / "demo-study").symlink_to(copy)
    notebook = nbformat.read(ROOT / "examples/demo.ipynb", 4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()

    def outputs(text):
        (cell,) = (cell for cell in notebook.cells if text in cell.source)
        return [output.get("data") or output.text for output in cell.outputs]

    assert "image/png" in outputs("surgtwin.show")[0]
    progress, table = outputs("study.run")
    assert re.search(r"\[2/2\] \w+: contact done", progress["text/plain"])
    assert table["text/plain"].count("current") == 2
    assert "'label_map': (2, 4, 64, 64)" in outputs("DataLoader(")[-1]["text/plain"]
