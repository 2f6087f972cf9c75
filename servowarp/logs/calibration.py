"""LeRobot's calibration file: the range of each motor, in ticks."""

from collections.abc import Mapping
from pathlib import Path
from typing import Self

from pydantic import ConfigDict, model_validator

from servowarp.errors import ServowarpError
from servowarp.files import naming, read_table
from servowarp.logs.joint_names import match_names
from servowarp.settings import Integer, Settings


class MotorRange(Settings):
    """The servo itself applies `homing_offset`, so the ticks here and in a log already include it."""

    model_config = ConfigDict(extra="ignore")

    range_min: Integer
    range_max: Integer
    drive_mode: bool
    """Normalised values count against the encoder."""

    @model_validator(mode="after")
    def _rises(self) -> Self:
        if self.range_max <= self.range_min:
            raise ValueError(f"range_max ({self.range_max}) must be above range_min ({self.range_min})")
        return self

    @property
    def span(self) -> int:
        return self.range_max - self.range_min


def read_calibration(path: Path) -> dict[str, MotorRange]:
    """By the file's own names."""
    table, motors = read_table(path), {}
    with naming(path):
        if "start_pos" in table or "calib_mode" in table:
            raise ServowarpError(
                "LeRobot's older calibration layout, which is not read; its datasets are in degrees already, "
                "so leave out --calibration, and give --zero JOINT=DEGREES and --flip JOINT where the model differs"
            )
        for name, entry in table.items():
            if isinstance(entry, dict):
                with naming(name):
                    motors[name] = MotorRange(**entry)
        if not motors:
            raise ServowarpError("not a LeRobot calibration, which has range_min and range_max for each joint")
    return motors


def motors_by_joint(motors: Mapping[str, MotorRange], logged_as: Mapping[str, str]) -> dict[str, MotorRange]:
    """The file may name a motor as the log does, or as the model does. `logged_as` is the log's name by joint."""
    by_log_name, by_joint = match_names(list(logged_as.values()), list(motors)), match_names(logged_as, list(motors))
    found = {joint: by_log_name.get(name, by_joint.get(joint)) for joint, name in logged_as.items()}
    if not any(found.values()):
        raise ServowarpError(
            f"the calibration file has {', '.join(motors):.300}, and the log has {', '.join(logged_as.values()):.300}; "
            "use the log's names in that file, or leave out --calibration"
        )
    return {joint: motors[name] for joint, name in found.items() if name}
