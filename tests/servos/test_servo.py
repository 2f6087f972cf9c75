"""Parameter files."""

import json

import pytest

import servowarp as sw

M1 = {
    "actuator": "xl330",
    "model": "m1",
    "kt": 0.4,
    "R": 4,
    "armature": 0.002,
    "friction_base": 0.01,
    "friction_viscous": 0.003,
}


def test_bundled_figures_equal_the_published_files(real_data):
    files = sorted((real_data / "servos").glob("*/*.json"))
    assert len(files) == sum(map(len, sw.bundled_servos().values()))
    for path in files:
        assert sw.load_servo(path) == sw.load_servo(path.parent.name, path.stem)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_loads_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "p.json").write_text(json.dumps(M1, indent=2), encoding=encoding, newline="\r\n")
    servo = sw.load_servo(tmp_path / "p.json")
    assert (servo.kt, servo.firmware.max_current) == (0.4, 1.75)


def test_a_servo_that_is_not_bundled_brings_its_firmware():
    servo = sw.Servo(**M1 | {"actuator": "mine", "firmware": {"error_gain": 0.1, "voltage": 12}})
    assert servo.stiffness(kp=10, voltage=12) == pytest.approx(1.2)
    with pytest.raises(sw.ServowarpError, match="firmware_kp"):
        sw.Sim(sw.SimConfig(actuator=sw.Bam(servo=servo)))


def test_bams_current_mode_xl330_takes_its_limit_from_the_file():
    assert sw.Servo(**M1 | {"actuator": "xl330i", "current_limit": 1.2}).stall_torque(7.5) == pytest.approx(0.48)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(M1 | {"kt": float("nan")}), "kt: .*finite"),
        (json.dumps(M1 | {"R": 0}), "R: .*greater than 0"),
        (json.dumps(M1 | {"kt": True}), "kt: expected a number"),
        (
            json.dumps(M1).replace("friction_base", "friction_bse"),
            "unknown key 'friction_bse'; did you mean 'friction_base'",
        ),
        (json.dumps(M1 | {"model": "m2"}), "m2 needs friction_stribeck"),
        (json.dumps(M1 | {"actuator": "xl33"}), "did you mean 'xl330'"),
        (json.dumps(M1 | {"ensemble": [{"kt": -1}]}), "ensemble: kt"),
        (json.dumps(M1 | {"format": 3}), "format"),
        (json.dumps(M1)[:-9], "not valid JSON"),
        ('{"kt": 1, "kt": 2}', "'kt' is given twice"),
        ("[1]", "expected keys and values"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, text, message):
    (tmp_path / "p.json").write_text(text)
    with pytest.raises(sw.ServowarpError, match=rf"p\.json: .*{message}"):
        sw.load_servo(tmp_path / "p.json")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(("sts3215", "m6"), "choose from m1"), (("xl-330",), "did you mean"), (("no.json",), "cannot be read")],
)
def test_an_unknown_servo_or_model_is_refused(arguments, message):
    with pytest.raises(sw.ServowarpError, match=message):
        sw.load_servo(*arguments)
