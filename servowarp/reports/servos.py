"""The bundled servos at a glance."""

from servowarp.reports.page import Table
from servowarp.servos.catalogue import bundled_servos, load_servo


def servo_table() -> Table:
    rows = []
    for name, models in bundled_servos().items():
        servo = load_servo(name)
        volts, kp = servo.firmware.voltage, servo.firmware.kp
        gains = [f"{kp:g}", f"{servo.stiffness(kp, volts):.3g}"] if kp else ["yours", "-"]
        rows.append(
            [name, servo.firmware.control, " ".join(models), f"{volts:g}", *gains, f"{servo.stall_torque(volts):.3g}"]
        )
    columns = ["Servo", "Control", "Models", "V", "kp", "N·m/rad", "Stall N·m"]
    return Table("Bundled servos, at their usual voltage and gain", columns, rows, labels=3)
