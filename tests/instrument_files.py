"""Writers of instrument files, each of which stores named channels."""

import struct
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

INTERVAL = 2.0**-20


def write_matlab(path, channels):
    savemat(path, {"run": channels, "rate": 1e6, "operator": "Ada"}, do_compression=True)


def write_hdf5(path, channels):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file["rate"], file["operator"] = 1e6, "Ada"
        for name, values in channels.items():
            file[f"run/{name}"] = values


def write_matlab_hdf5(path, channels):
    """Write version 7.3, an HDF5 file with reversed axes after a header of 512 bytes."""
    with pytest.importorskip("h5py").File(path, "w", userblock_size=512) as file:
        for name, values in channels.items():
            file[name] = np.atleast_2d(np.transpose(values))
        file["operator"] = np.array([[65], [100], [97]], np.uint16)
        file["operator"].attrs["MATLAB_class"] = np.bytes_("char")
    with Path(path).open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def write_tdms(path, channels):
    nptdms = pytest.importorskip("nptdms")
    properties = {"wf_increment": INTERVAL, "wf_start_offset": 0.0}
    with nptdms.TdmsWriter(path) as writer:
        writer.write_segment(
            [nptdms.ChannelObject("run", *channel, properties) for channel in channels.items()]
        )


def write_lecroy(path, volts, gain=2.0**-10, offset=0.25, order="<"):
    """Write 16-bit samples with the template LECROY_2_3; each row of a matrix is a segment."""
    pytest.importorskip("lecroyutils")
    segments = np.atleast_2d(volts)
    codes = np.rint((segments + offset) / gain).astype(f"{order}i2")
    triggers = bytes(16 * len(segments) * (len(segments) > 1))
    header = bytearray(b"WAVEDESC".ljust(16, b"\0") + b"LECROY_2_3".ljust(330, b"\0"))
    for position, layout, *values in [
        (32, "hhi", 1, order == "<", len(header)),
        (48, "i", len(triggers)),
        (60, "i", codes.nbytes),
        (116, "i", codes.size),
        (144, "i", len(segments)),
        (156, "ffff", gain, offset, 32767, -32768),
        (176, "fd", INTERVAL, -1e-3),
        (296, "dBBBBh", 0, 0, 12, 1, 1, 2026),
    ]:
        struct.pack_into(order + layout, header, position, *values)
    content = bytes(header) + triggers + codes.tobytes()
    Path(path).write_bytes(b"#9%09d" % len(content) + content)


def write_labview(path, channels):
    preamble = "LabVIEW Measurement\t\nWriter_Version\t2\n***End_of_Header***\t\n\t\n"
    preamble += f"Channels\t{len(channels)}\t\nDelta_X\t0.001\t\n***End_of_Header***\t\t\n"
    header = preamble + "\t".join(["X_Value", *channels, "Comment"])
    table = np.column_stack([*channels.values()])
    table = np.column_stack([1e-3 * np.arange(len(table)), table])
    np.savetxt(path, table, "%.9f", "\t", header=header, comments="")


WRITERS = {
    "run.mat": write_matlab,
    "v73.mat": write_matlab_hdf5,
    "run.h5": write_hdf5,
    "run.tdms": write_tdms,
}
