"""A steady sag that the fit leaves unexplained: the sign of a reversed joint, a wrong gain or a missing load."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from servowarp.identification.flags import Flag, flag

_LEAST_BIAS = math.radians(1)
_UNEXPLAINED = 0.5  # of the measured sag


def sag_flags(joints: Mapping[str, Any], baselines: Mapping[str, Any]) -> Iterator[Flag]:
    """From each joint's mean error on the fitted logs: the fit's, the target's and the unfitted model's."""
    for joint, own in joints.items():
        left = own["train_bias_rad"]
        target, unfitted = (baselines[name]["joints"][joint]["train_bias_rad"] for name in ("target", "unfitted"))
        if not (own["moves"] and abs(left) > max(_LEAST_BIAS, _UNEXPLAINED * abs(target))):
            continue
        measured, modelled = -target, unfitted - target  # rad past the target
        if measured * modelled < 0 and abs(measured) > _LEAST_BIAS:
            cause = f"It sags against the model's gravity, so it may count the other way; try --flip {joint}"
        elif "frictionloss" in own["parameters"]:  # a PD
            cause = "The XML's gains may be far too stiff; start from others with --kp and --kd, and give --free kp"
        else:
            cause = "Check --kp, the masses that it carries, and each joint's --zero and --flip"
        message = (
            f"{joint} keeps a steady error of {math.degrees(abs(left)):.1f}°, so do not trust this fit, "
            f"on any joint. {cause}"
        )
        yield flag("unexplained_sag", [], message)
