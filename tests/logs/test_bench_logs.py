import json
import math
from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from servowarp.errors import ServowarpError
from servowarp.logs import LogOptions, Rig, read_logs

TIME = np.arange(200) * 0.01
POSITION = np.round(np.sin(3 * TIME), 6)
TARGET = np.round(np.sin(3 * TIME + 0.1), 6)
RIG = Rig(mass=0.49, length=0.1, kp=32, voltage=7.4)
FIGURES = {"mass": 0.49, "length": 0.1, "kp": 32, "voltage": 7.4}


def bam_log(position=POSITION, time=TIME, volts=7.3, **header):
    entries = [
        {"timestamp": t, "position": q, "goal_position": g, "torque_enable": True, "input_volts": volts}
        for t, q, g in zip(time.tolist(), position.tolist(), TARGET.tolist(), strict=False)
    ]
    return json.dumps({"mass": 0.49, "length": 0.1, "kp": 32, "vin": 7.4, "entries": entries} | header)


def table(header="time,position,target", time=TIME, position=POSITION, target=TARGET, extra=""):
    return header + "\n" + "".join(f"{t},{q},{g}{extra}\n" for t, q, g in zip(time, position, target, strict=True))


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")

    def read(text, **options):
        path = folder / ("log.json" if text.startswith("{") else "log.csv")
        path.write_bytes(text.encode())
        logs, _ = read_logs([path], LogOptions(**options))
        return logs[0] if len(logs) == 1 else logs

    return read


@given(
    delimiter=st.sampled_from(",;\t"),
    comma=st.booleans(),
    angle=st.sampled_from([("rad", 1, 0), ("deg", 180 / math.pi, 0), ("ticks", 4096 / math.tau, 2048)]),
    clock=st.sampled_from(["s", "ms", "us", "iso"]),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    naming=st.sampled_from(["{} ({})", "{}_{}", "{} [{}]"]),
    top=st.sampled_from(["", "\ufeff", "Bench run, Tuesday\n\n", "\ufeff# exported\n;;\n"]),
    newline=st.sampled_from(["\n", "\r\n", "\n\n"]),
    order=st.permutations(range(7)),
)
def test_every_spelling_of_a_csv_gives_one_log(read, delimiter, comma, angle, clock, case, naming, top, newline, order):
    def cell(value):
        text = f"{value:.7f}".replace(".", "," if comma else ".")
        return f'"{text}"' if delimiter in text else text

    unit, scale, zero = angle
    if clock == "iso":
        times = [(datetime(2025, 12, 31, 23, 59, 59) + timedelta(seconds=t)).isoformat() + "Z" for t in TIME]
    else:
        times = [cell((t + 100) * {"s": 1, "ms": 1e3, "us": 1e6}[clock]) for t in TIME]
    columns = [
        ["time" if clock == "iso" else naming.format("time", clock), *times],
        [naming.format("present position", unit), *map(cell, POSITION * scale + zero)],
        [naming.format("goal position", unit), *map(cell, TARGET * scale + zero)],
        [naming.format("mass", "g"), *[cell(490)] * len(TIME)],
        [naming.format("length", "mm"), "100", *[""] * (len(TIME) - 1)],
        ["kp", *["32"] * len(TIME)],
        ["torque_enable", *["true"] * 150, *["false"] * 50],
    ]
    rows = [delimiter.join(row) for row in zip(*(columns[index] for index in order), strict=True)]
    log = read(top + case(newline.join(rows)), voltage=7.4, ticks_per_turn=4096, zero=zero or None)
    np.testing.assert_allclose([log.time, log.position, log.target], [TIME, POSITION, TARGET], atol=1e-6)
    assert (log.rig, log.masked, log.enabled.sum()) == (RIG, {}, 150)


@given(st.sampled_from([bam_log(), table()]), st.integers(0, 5000), st.integers(0, 3000), st.text(max_size=6))
def test_damage_gives_a_sound_log_or_a_message(read, text, start, length, filler):
    try:
        log = read(text[:start] + filler + text[start + length :], **FIGURES)
    except ServowarpError as error:
        assert "log." in str(error)
    else:
        assert (np.diff(log.time) > 0).all()
        assert np.isfinite([log.position[0], *log.target]).all()


@given(st.sets(st.integers(0, 199), max_size=25), st.sampled_from([-math.pi, math.nan]))
def test_lost_readings_are_masked_and_counted_and_no_others(read, lost, reading):
    position = POSITION.copy()
    position[list(lost)] = reading
    log = read(bam_log(position))
    assert sum(log.masked.values()) == len(lost)
    np.testing.assert_array_equal(log.position[np.isfinite(log.position)], np.delete(POSITION, list(lost)))


def test_a_long_dropout_and_a_spike_to_zero_are_masked(read):
    position = POSITION.copy()
    position[100:160], position[50] = -math.pi, 0.0
    assert read(bam_log(position)).masked == {"dropout": 61}


def test_a_position_that_wraps_is_unwrapped(read):
    motion = 3.6 * np.sin(1.5 * TIME)
    log = read(bam_log((motion + math.pi) % math.tau - math.pi))
    np.testing.assert_allclose(log.position, motion, atol=1e-9)


def test_gaps_and_repeated_stamps_are_counted(read):
    time = np.where(TIME < 0.995, TIME, TIME + 0.3)
    time[20] = time[19]
    assert read(bam_log(time=time)).masked == {"repeated or out-of-order time": 1, "just after a gap": 50}


@pytest.mark.parametrize("row", ["2.0,-0.2", "#N/A,0.1,0.1", "2.0,0.1,0.12.01,0.1,0.1"])
def test_a_broken_row_is_masked_and_a_comment_is_not_counted(read, row):
    assert read(table() + "# paused\n" + row, **FIGURES).masked == {"unreadable time or command": 1}


def test_both_spellings_of_arm_mass_give_one_result_and_none_is_reported(read):
    for key in ("arm_mass", "arm-mass"):
        log = read(bam_log(**{key: 0.02}))
        assert (log.rig.arm_mass, log.remarks) == (0.02, ())
    assert "no arm mass" in read(bam_log()).remarks[0]
    assert read(bam_log(), arm_mass=0.03).rig.arm_mass == 0.03


@pytest.mark.parametrize(
    ("volts", "expected", "remark"),
    [(73, 7.4, "tenths"), (7300, 7.4, "millivolts"), (12.1, 12.1, "far from"), (121, 12.1, "far from")],
)
def test_voltage_is_converted_and_a_wrong_header_is_reported(read, volts, expected, remark):
    log = read(bam_log(volts=volts))
    assert log.rig.voltage == pytest.approx(expected)
    assert remark in log.remarks[-1]


def test_a_processed_log_needs_no_timestamps(read):
    entries = [{"position": q, "goal_position": g} for q, g in zip(POSITION, TARGET, strict=True)]
    np.testing.assert_allclose(read(bam_log(entries=entries, dt=0.01)).time, TIME)


def test_figures_may_stand_above_the_header(read):
    assert read("# mass: 490 g\nlength (cm),10\nkp = 32\nvin: 7.4 V\n" + table()).rig == RIG


def test_one_file_may_hold_several_runs(read):
    text = table("t,q,goal,kp", extra=",8") + table("t,q,goal,kp", extra=",16")
    assert [log.rig.kp for log in read(text, mass=1, length=0.1, voltage=6)] == [8, 16]


def test_newest_first_is_turned_round(read):
    log = read(table(time=TIME[::-1], position=POSITION[::-1], target=TARGET[::-1]), **FIGURES)
    np.testing.assert_array_equal(log.position, POSITION)


@pytest.mark.parametrize(
    ("text", "option", "mend"),
    [
        (table(position=np.degrees(POSITION), target=np.degrees(TARGET)), "--angle-unit", {"angle_unit": "deg"}),
        (table(time=TIME * 1000), "--time-unit", {"time_unit": "ms"}),
        (table(position=POSITION + math.pi, target=TARGET + math.pi), "--zero", {"zero": math.pi}),
        (table("time,shaft,target"), "--column position=", {"columns": {"position": "Shaft"}}),
        (table("time,angle,target,pos", extra=",0"), "--column position=", {"columns": {"position": "angle"}}),
        (table("time,q,target,vin_mv", extra=',"7,400"'), "--decimal", {"decimal": "."}),
        (
            table("t,q_ticks,goal_ticks", position=POSITION * 1000 / math.tau, target=TARGET * 1000 / math.tau),
            "--ticks-per-turn",
            {"ticks_per_turn": 1000, "zero": 0},
        ),
    ],
    ids=lambda value: value if str(value).startswith("--") else "",
)
def test_what_is_ambiguous_names_the_option_that_settles_it(read, text, option, mend):
    with pytest.raises(ServowarpError, match=f"(?s)log.csv.*{option}"):
        read(text, **FIGURES)
    log = read(text, **FIGURES, **mend)
    np.testing.assert_allclose([log.time, log.position], [TIME, POSITION], atol=1e-9)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (bam_log(mass=490), "too large for kg"),
        (bam_log(mass="heavy"), "not a number"),
        (bam_log(kp=0), "kp cannot be 0"),
        (bam_log(length=None), "give --length"),
        (bam_log(**{"arm_mass": 0.1, "arm-mass": 0.2}), "given twice"),
        (bam_log(time=TIME % 1.5), "starts again at sample 151"),
        (bam_log(time=np.where(TIME > 1, TIME + 1000, TIME)), "over the limit of 600 s"),
        (table().replace(".", ","), "semicolons"),
    ],
    ids=lambda value: value if len(value) < 50 else "",
)
def test_what_cannot_be_right_is_refused(read, text, message):
    with pytest.raises(ServowarpError, match=message):
        read(text)


def test_truncated_and_foreign_files_are_named_and_the_rest_is_read(tmp_path):
    files = {"cut.json": bam_log()[:900], "params.json": '{"kt": 1}', "list.csv": "a,b\n1,2", "rig.png": "\0"}
    for name, text in (files | {"good.JSON": bam_log(), "short.json": bam_log(POSITION[:5])}).items():
        (tmp_path / name).write_text(text)
    logs, skipped = read_logs([tmp_path])
    assert [log.name for log in logs] == ["good.JSON"]
    assert skipped.keys() == {*files, "short.json"}
    assert "truncated" in skipped["cut.json"]


def test_the_real_logs_are_read_whole(real_data):
    for name, count, voltage in (("xl330", 16, 7.4), ("sts3032", 144, 6.0)):
        logs, skipped = read_logs([real_data / "logs" / name])
        assert (len(logs), skipped) == (count, {})
        assert all(log.rig.voltage == voltage and not log.masked for log in logs)
