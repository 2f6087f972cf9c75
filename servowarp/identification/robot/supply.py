"""A robot's battery, from the voltage in its logs and the current that its servos draw in `Sim`."""

from collections.abc import Sequence

import numpy as np

from servowarp.actuators.battery import Battery
from servowarp.identification.playback import Obstacles, Player
from servowarp.logs import Log
from servowarp.sim.config import SimConfig
from servowarp.sim.sim import Sim

_LEAST_CORRELATION = 0.5  # between the current and the sag


def has_measured_sag(logs: Sequence[Log], battery: Battery | None) -> bool:
    """Whether every log has a voltage that moves, and the config has no sag of its own."""
    is_open = not (battery and (battery.resistance or battery.drop_gain))
    return is_open and all(log.voltage is not None and np.nanstd(log.voltage) > 1e-3 for log in logs)


def fit_battery(
    setup: SimConfig, logs: Sequence[Log], obstacles: Obstacles, gains: np.ndarray | None
) -> Battery | None:
    """A straight line through voltage against power over voltage. None if the voltage does not follow the load."""

    def power(sim: Sim) -> np.ndarray:
        readouts = sim.readouts
        watts = (readouts.voltage.numpy() * readouts.duty.numpy() * readouts.current.numpy()).sum(axis=1, keepdims=True)
        return np.broadcast_to(watts.clip(0), readouts.duty.shape)

    played = Player(setup, logs, obstacles).play(gains=gains, read=power)
    watts, volts = [], []
    for log, drawn in zip(logs, played.positions, strict=True):
        assert log.voltage is not None
        read = np.isfinite(log.voltage).any(axis=1)
        watts.append(drawn[read, 0, 0])
        volts.append(np.nanmean(log.voltage[read], axis=1))
    voltage = np.concatenate(volts)
    current = np.concatenate(watts) / voltage
    if not np.ptp(current) or np.corrcoef(current, voltage)[0, 1] > -_LEAST_CORRELATION:
        return None
    slope, open_circuit = np.polyfit(current, voltage, 1).tolist()
    return Battery(voltage=open_circuit, resistance=-slope)
