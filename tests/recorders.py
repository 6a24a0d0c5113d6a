"""Video files as recorders write them. The colours are worked out here, not by the library under test."""

import re
from fractions import Fraction

import av
import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.encaps import encapsulate
from pydicom.uid import VideoEndoscopicImageStorage

from support import numbered
from surgtwin.inputs.video.recording import Recording

MATRICES = {"601": (0.299, 0.114, 6), "709": (0.2126, 0.0722, 1), "2020": (0.2627, 0.0593, 9)}


def sample(path, fps=1, numbering_fps=None, skip=0, eye=None):
    source = Recording.at(path, numbering_fps, eye).open()
    positions = source.timeline.sample(fps)[skip:]
    pictures = list(source.pictures(positions.tolist(), source.size))
    return source.timeline.number[positions].tolist(), source.timeline.time_s[positions], pictures


def write_colour(path, rgb, size, matrix, *, full=False, bits=8, tagged=True, codec="libx264", **tags):
    """One picture of one colour."""
    of_red, of_blue, code = MATRICES[matrix]
    red, green, blue = np.divide(rgb, 255)
    luma = of_red * red + (1 - of_red - of_blue) * green + of_blue * blue
    chroma = np.array([(blue - luma) / (2 - 2 * of_blue), (red - luma) / (2 - 2 * of_red)])
    levels = (255 * luma, *(128 + 255 * chroma)) if full else (16 + 219 * luma, *(128 + 224 * chroma))
    frame = av.VideoFrame(*size, "yuv420p" if bits == 8 else "yuv420p10le")
    for plane, level in zip(frame.planes, levels, strict=True):
        np.frombuffer(plane, np.uint8 if bits == 8 else "<u2")[:] = round(level * 2 ** (bits - 8))
    with av.open(path, "w") as output:
        # With B-frames, x265 gives a lone picture a decoding time out of stray memory.
        options = {"preset": "ultrafast", "x265-params": "log-level=none:bframes=0"}
        stream = output.add_stream(codec, 25, options)
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = *size, frame.format.name
        for name, value in (tags | {"colorspace": code, "color_range": 1 + full} if tagged else {}).items():
            setattr(stream.codec_context, name, value)
            setattr(frame, name, value)
        output.mux(stream.encode(frame) + stream.encode())
    return path


def join_streams(path, packets_of, name="h264"):
    """A transport stream of the packets that other files hold, end to end, at 25 frames a second."""
    with av.open(path, "w") as output:
        stream, tick = output.add_mux_stream(name), 0
        for file in packets_of:
            with av.open(file) as part:
                for packet in filter(lambda packet: packet.size, part.demux(video=0)):
                    _mux(output, stream, bytes(packet), tick := tick + 2)
    return path


def write_fields(path, greys):
    """H.264 with a packet for each field, as AVCHD has it. No encoder here can, so the bits are spelt out.

    Each field is of one grey. Its 4×2 macroblocks are raw samples, and every tenth frame is a keyframe.
    """
    sequence = f"{77:08b}{0:08b}{30:08b}" + _golomb(0, 0, 0, 4, 2) + "0" + _golomb(3, 1) + "0010"
    sequence += "1" + "00001" + f"{1:032b}{50:032b}" + "1" + "0000"
    picture = _golomb(0, 0) + "00" + _golomb(0, 0, 0) + "000" + _golomb(0, 0, 0) + "100"
    with av.open(path, "w") as output:
        stream = output.add_mux_stream("h264")
        for tick, grey in enumerate(greys):
            field, is_key = tick % 20, tick % 20 == 0
            bits = _golomb(0, 7, 0) + f"{field // 2:04b}1{field % 2}" + _golomb(tick // 20) * is_key
            bits += f"{field:08b}" + "0" * (1 + is_key) + _golomb(0, 1)
            for _ in range(8):
                bits += _golomb(25)
                bits += "0" * (-len(bits) % 8) + f"{grey:08b}" * 256 + f"{128:08b}" * 128
            headers = (_unit(0x67, sequence) + _unit(0x68, picture)) * is_key
            _mux(output, stream, headers + _unit(0x65 if is_key else 0x61, bits), tick)
    return path


def _mux(output, stream, content, tick):
    packet = av.Packet(content)
    packet.stream, packet.time_base, packet.pts, packet.dts = stream, Fraction(1, 50), tick, tick
    output.mux(packet)


def _golomb(*numbers):
    return "".join(f"{n + 1:0{2 * (n + 1).bit_length() - 1}b}" for n in numbers)


def _unit(header, bits):
    bits += "1" + "0" * (-(len(bits) + 1) % 8)
    payload = int(bits, 2).to_bytes(len(bits) // 8)
    return b"\0\0\0\1" + bytes([header]) + re.sub(b"\0\0(?=[\0-\3])", b"\0\0\3", payload)


PATIENT = {"PatientName": "Zeugin^Ottilie", "PatientID": "ID-73914026", "PatientBirthDate": "19470311"}


def write_dicom(path, video, syntax="1.2.840.10008.1.2.4.102", fragments=1, **tags):
    """A DICOM file around the bytes of a video, as pydicom writes it. Its icon has pixels of its own."""
    dataset, icon = Dataset(), Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.SOPClassUID, dataset.SOPInstanceUID = VideoEndoscopicImageStorage, "1.2.3.4"
    icon.add_new("PixelData", "OB", bytes(64))
    dataset.update(PATIENT | {"IconImageSequence": [icon]} | tags)
    dataset["IconImageSequence"].is_undefined_length = True
    dataset.add_new("PixelData", "OB", encapsulate([video], fragments, has_bot=fragments == 1))
    dataset["PixelData"].is_undefined_length = True
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def textured(count):
    """Numbered pictures with noise below, so that each fills several packets of a transport stream."""
    noise = np.random.default_rng(0).integers(0, 255, (48 + count, 192, 3), np.uint8)
    return [
        np.vstack([numbered(n)[:48], noise[n : n + 48] // 4 + noise[:48] // 8 * (n % 3)])
        for n in range(count)
    ]


def every_picture(path):
    """By number, each picture that a recording gives."""
    numbers, _, pictures = sample(path, fps=1000)
    return dict(zip(numbers, pictures, strict=True))


def packet_spans(path):
    """Where each packet of the video starts in the file, and its size."""
    with av.open(path) as container:
        return [
            (packet.pos, packet.size) for packet in container.demux(video=0) if packet.size and packet.pos
        ]


def break_packet(path, index):
    """The file's bytes with one picture ruined, in a way that every decoder notices and no container does."""
    with av.open(path) as container:
        packet = bytes(list(container.demux(video=0))[index])
        has_lengths = container.streams.video[0].codec_context.name in ("h264", "hevc")
    content = path.read_bytes()
    start = content.index(packet)
    if has_lengths:  # Its first unit now claims to be longer than the packet.
        return content[:start] + b"\x7f" + content[start + 1 :]
    half = len(packet) // 2
    return content[: start + half] + bytes(len(packet) - half) + content[start + len(packet) :]
