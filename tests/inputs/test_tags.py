import pytest

from recorders import sample
from support import number_in, write_video
from surgtwin.inputs.video.file import read_header


@pytest.mark.parametrize("name", ["v.mp4", "v.mkv", "v.avi"])
def test_a_file_whose_tags_are_not_utf_8_is_read(tmp_path, name):
    def tag(stream):
        stream.container.metadata["title"] = "Salle d'opXration"
        stream.metadata.update(title="Salle d'opXration", handler_name="Salle d'opXration")

    path = write_video(tmp_path / name, 30, prepare=tag)
    assert path.read_bytes().count(b"opXration") >= 2
    path.write_bytes(path.read_bytes().replace(b"opXration", "opération".encode("latin-1")))
    assert [number_in(picture) for picture in sample(path)[2]] == [0, 25]
    assert read_header(path)[1:] == (25, (192, 96))
