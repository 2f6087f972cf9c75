"""The closest native MuJoCo actuator for a servo, for models that cannot run servowarp."""

from servowarp.export.closest import export_servo

__all__ = ["export_servo"]
