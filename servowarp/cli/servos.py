"""`servowarp servos`."""


def servos() -> None:
    """List the bundled servos and the registered actuators."""
    from servowarp.actuators.registry import actuator_names
    from servowarp.reports.page import show
    from servowarp.reports.servos import servo_table

    show([servo_table()])
    print("Actuators: " + ", ".join(actuator_names()))
