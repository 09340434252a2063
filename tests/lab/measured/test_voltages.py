"""`read_volts` and `read_trace` on files as oscilloscopes and scripts write them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cvperceptron import lab

VOLTS = np.random.default_rng(0).normal([[0.1], [-0.2], [0.3]], 0.02, (3, 60)).round(5)
TRACE, TIME = VOLTS.ravel(), (np.arange(VOLTS.size) - 90) * 1e-6


def format_lines(template, *columns):
    return "".join(template.format(*row) + "\n" for row in zip(*columns, strict=False))


SETTINGS = ["Record Length,1.800000e+02", "Sample Interval,1e-06", "Source,CH1", "Vertical Units,V"]
OSCILLOSCOPE_FILES = {
    "bare": format_lines("{}", TRACE),
    "time without a header": format_lines("{:.6e} {}", TIME, TRACE),
    "counter without a header": format_lines("{},{}", range(180), TRACE),
    "settings above": "Model,MSO54\nRecord Length,180\nSample Interval,1e-06\n\nLabel,\nTIME,CH1\n"
    + format_lines("{:.6e},{}", TIME, TRACE),
    "settings beside": format_lines("{},,{:.6e},{},", SETTINGS + [","] * 180, TIME, TRACE),
    "units below a numbered channel": "x-axis,1\nsecond,Volt\n"
    + format_lines("{:+E},{:+E}", TIME, TRACE),
    "units in brackets": "Time,Channel A\n(us),(V)\n\n"
    + format_lines("{:.2f},{}", TIME * 1e6, TRACE),
    "settings in the header": "X,CH1,Start,Increment,\nSequence,Volt,-9e-05,1e-06,\n"
    + format_lines("{},{:.4e},", range(180), TRACE),
    "segments": "SCOPE9404,30152,Waveform\nSegments,3,SegmentSize,60\n"
    "Segment,TrigTime,TimeSinceSegment1\n#1,28-Dec-2020 13:34:10,0\n#2,28-Dec-2020 13:34:11,1\n"
    "#3,28-Dec-2020 13:34:12,2\nTime,Ampl\n" + format_lines("{:.5e},{}", [*TIME[:60]] * 3, TRACE),
    "decimal commas": ("Zeit (s);U (V)\n" + format_lines("{:.6f};{}", TIME, TRACE)).replace(
        ".", ","
    ),
    "one column with decimal commas": "CH1\n" + format_lines("{}", TRACE).replace(".", ","),
    "one column named sample": "sample\n" + format_lines("{}", TRACE),
    "one column named trace": "trace\n" + format_lines("{}", TRACE),
    "time stamps": "when,volts\n" + format_lines("2027-01-04 10:00:00.{:03},{}", range(180), TRACE),
    "one row": ",".join(map(str, TRACE)),
}


@pytest.mark.parametrize("name", OSCILLOSCOPE_FILES)
def test_readers_parse_oscilloscope_formats(name):
    Path("run.csv").write_text(OSCILLOSCOPE_FILES[name])
    assert lab.read_trace("run.csv").volts.tolist() == TRACE.tolist()
    assert lab.read_volts("run.csv", 3).volts.tolist() == VOLTS.tolist()


INDICES, SHUFFLED_INDICES = (
    np.repeat(range(3), 60),
    np.random.default_rng(0).permutation(np.repeat(range(3), 60)),
)
SHUFFLED_TRACE = TRACE[np.argsort(np.argsort(SHUFFLED_INDICES, kind="stable"))]
FILE_WRITERS = {
    "rows.npy": lambda path: np.save(path, VOLTS),
    "columns.npy": lambda path: np.save(path, VOLTS.T),
    "timed.npy": lambda path: np.save(path, np.vstack([TIME[:60], VOLTS])),
    "flat.npy": lambda path: np.save(path, TRACE),
    "interleaved.npy": lambda path: np.save(path, VOLTS.T.ravel()),
    "named.npz": lambda path: np.savez(path, t=TIME, pattern=INDICES, volts=TRACE),
    "rows.txt": lambda path: np.savetxt(path, VOLTS),
    "columns.txt": lambda path: np.savetxt(path, np.c_[TIME[:60], VOLTS.T]),
    "long.txt": lambda path: np.savetxt(path, np.c_[INDICES, TRACE]),
    "rows.csv": lambda path: pd.DataFrame(VOLTS).to_csv(path),
    "columns.csv": lambda path: pd.DataFrame(VOLTS.T).to_csv(path),
    "wide.xlsx": lambda path: pd.DataFrame(VOLTS.T, columns=[*"abc"]).to_excel(path),
    "from_one.csv": lambda path: pd.DataFrame({"V": TRACE, "Row": INDICES + 1}).to_csv(path),
    "mixed.csv": lambda path: pd.DataFrame(
        {"pattern": SHUFFLED_INDICES, "V": SHUFFLED_TRACE}
    ).to_csv(path),
    "any_name.csv": lambda path: pd.DataFrame(
        {"V": SHUFFLED_TRACE, "input": SHUFFLED_INDICES}
    ).to_csv(path),
    "sample.csv": lambda path: pd.DataFrame(
        {"sample": SHUFFLED_INDICES, "V": SHUFFLED_TRACE}
    ).to_csv(path),
    "melted.csv": lambda path: pd.DataFrame(VOLTS.T).melt().to_csv(path),
    "counted.csv": lambda path: pd.Series(TRACE, name="V").to_csv(path, index_label="row"),
    **{
        f"{key}_in_any_order.csv": lambda path, key=key: (
            pd.DataFrame(VOLTS).add_prefix("s").iloc[[2, 0, 1]].to_csv(path, index_label=key)
        )
        for key in ("pattern", "row")
    },
    "bits.csv": lambda path: pd.DataFrame(VOLTS.T, columns=["x11", "x00", "x10"]).to_csv(path),
    "practice.csv": lambda path: lab.Voltages(VOLTS, TRACE, None).save(path),
    "practice.npy": lambda path: lab.Voltages(VOLTS, TRACE, TRACE).save(path),
}


@pytest.mark.parametrize("name", FILE_WRITERS)
def test_read_volts_parses_numpy_and_pandas_output(name):
    FILE_WRITERS[name](name)
    assert lab.read_volts(name, 3).volts.tolist() == VOLTS.tolist()


def test_readers_select_channel_by_name():
    Path("run.csv").write_text("TIME,CH1,CH2\n" + format_lines("{},{},{}", TIME, -TRACE, TRACE))
    assert lab.read_volts("run.csv", 3, column="ch2").volts.tolist() == VOLTS.tolist()
    assert lab.read_trace("run.csv", column="CH2").volts.tolist() == TRACE.tolist()
    for read in (lambda: lab.read_volts("run.csv", 3), lambda: lab.read_trace("run.csv")):
        with pytest.raises(ValueError, match=r"'CH1', 'CH2'.*--column"):
            read()


def test_read_volts_truncates_unequal_traces_with_note():
    for k, length in enumerate((60, 55, 58)):
        np.savetxt(f"{k}.txt", VOLTS[k, :length])
    frame = pd.DataFrame(
        {"a": pd.Series(VOLTS[0]), "b": pd.Series(VOLTS[1, :55]), "c": pd.Series(VOLTS[2])}
    )
    frame.to_csv("wide.csv", index=False)
    np.savetxt("long.txt", np.c_[INDICES, TRACE][:-5], header="pattern volts")
    for files in (["0.txt", "1.txt", "2.txt"], "wide.csv", "long.txt"):
        volts, notes = lab.read_volts(files, 3)
        assert volts.tolist() == VOLTS[:, :55].tolist()
        assert "truncated to the 55 shots" in notes[-1]


def test_read_volts_sorts_numbered_files_and_columns():
    traces = np.random.default_rng(0).normal(size=(12, 40))
    for k, trace in enumerate(traces):
        np.save(f"run{k}.npy", trace)
    assert lab.read_volts(sorted(Path().iterdir()), 12).volts.tolist() == traces.tolist()
    assert lab.read_volts(["run1.npy", "run0.npy"], 2).volts.tolist() == traces[1::-1].tolist()
    pd.DataFrame({f"pattern {k}": VOLTS[k] for k in (2, 0, 1)}).to_csv("run.csv")
    assert lab.read_volts("run.csv", 3).volts.tolist() == VOLTS.tolist()


def test_read_volts_requires_order_for_equal_means():
    np.save("run.npy", flat := (VOLTS - VOLTS.mean(axis=1, keepdims=True)).ravel())
    with pytest.raises(ValueError, match="--order"):
        lab.read_volts("run.npy", 3)
    assert lab.read_volts("run.npy", 3, order="interleaved").volts[1, 0] == flat[1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (format_lines("{}", TRACE[1:]), "not a multiple"),
        ("pattern,V\n" + format_lines("{},{}", INDICES + 2, TRACE), "from 0 or from 1"),
        ("pattern,V\n" + format_lines("{},{}", INDICES[:125], TRACE), "pattern 2 .* has 5 shots"),
        (format_lines("{},{},{}", *VOLTS[:, :3]), "is square"),
        ("a,b,c\n0.1,,0.2\n" + format_lines("{},{},{}", *VOLTS), r"row 2, column 2 \(b\)"),
        (
            "a,b,c\n" + format_lines("{},{},{}", *VOLTS) + "0.1,overload,0.2\n",
            "'overload' is not a finite",
        ),
    ],
)
def test_read_volts_rejects_ambiguous_or_invalid_file(text, message):
    Path("run.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        lab.read_volts("run.csv", 3)


@pytest.mark.parametrize(
    "text",
    [
        "time\n" + format_lines("{:.6e}", TIME),
        "Zeit (s)\n" + format_lines("{:.6f}", TIME),
        format_lines("{:.6e}", TIME),
        "time,shot\n" + format_lines("{:.6e},{}", TIME, range(180)),
        ",".join(map(str, TIME)),
    ],
    ids=["named", "unknown name", "no header", "with counter", "one row"],
)
def test_read_trace_rejects_time_axis_without_voltages(text):
    Path("vacuum.csv").write_text(text)
    with pytest.raises(ValueError, match="has no voltage"):
        lab.read_trace("vacuum.csv")


def test_read_volts_detects_unnamed_index_of_two_patterns():
    np.savetxt("run.txt", np.c_[TRACE, INDICES][:120])
    assert lab.read_volts("run.txt", 2).volts.tolist() == VOLTS[:2].tolist()
