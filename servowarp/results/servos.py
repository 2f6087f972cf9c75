"""The results of fitting, scoring and exporting a servo. Errors are mean absolute errors in position."""

from pathlib import Path
from typing import Any

from servowarp.errors import ServowarpError
from servowarp.results.base import Result
from servowarp.servos.servo import Servo


class _LogResult(Result):
    """Of an experiment whose config names `logs`, and a `servo` that may be a file."""

    @classmethod
    def _anchored(cls, config: dict[str, Any], folder: Path) -> dict[str, Any]:
        config, logs, servo = dict(config), config.get("logs"), config.get("servo")
        if isinstance(logs, str | list):
            config["logs"] = [folder / str(path) for path in ([logs] if isinstance(logs, str) else logs)]
        if isinstance(servo, str) and (folder / servo).is_file():
            config["servo"] = str(folder / servo)
        return config


class FitResult(_LogResult, experiment="fit"):
    @property
    def servo(self) -> Servo:
        """The best model on the held-out logs, with its ensemble: what `params.json` holds."""
        return Servo(**self._at("params"))

    def train_mae_rad(self, model: str | None = None) -> float:
        """Of the best model, unless another is named."""
        return self._at(model or self._at("best_model"), "train_mae_rad")

    def holdout_mae_rad(self, model: str | None = None) -> float | None:
        """None if no log was held out."""
        return self._at(model or self._at("best_model"), "holdout_mae_rad")


class RobotFitResult(_LogResult, experiment="fit --robot"):
    """A prediction is `robot` (the fit), `native`, or a baseline: `target`, `delayed_target`, `xml` or `unfitted`."""

    @property
    def setup(self) -> dict[str, Any]:
        """The keys of the fitted `SimConfig`: what `robot.toml` holds, with the servos inline."""
        return self._at("setup")

    @property
    def mjcf(self) -> str | None:
        """The text of `native.xml`."""
        return self._at("native", "mjcf")

    def train_mae_rad(self, prediction: str = "robot") -> float | None:
        return self._at(*self._place(prediction), "train_mae_rad")

    def holdout_mae_rad(self, prediction: str = "robot") -> float | None:
        """None if no episode was held out, or if the prediction could not be made."""
        return self._at(*self._place(prediction), "holdout_mae_rad")

    def _place(self, prediction: str) -> tuple[str, ...]:
        return (prediction,) if prediction in ("robot", "native") else ("robot", "baselines", prediction)


class ScoreResult(_LogResult, experiment="score"):
    @property
    def mae_rad(self) -> float:
        return self._at(self.config["servo"]["model"], "mae_rad")


class ExportResult(Result, experiment="export"):
    @property
    def mjcf(self) -> str:
        """The text of a file to `<include>`."""
        return self._at("mjcf")

    @property
    def mae_rad(self) -> float:
        """Against the full servo model, on motions that were not fitted."""
        return self._at("mae_rad")

    @classmethod
    def _check_config(cls, config: dict[str, Any]) -> None:
        if "servo" not in config:
            raise ServowarpError(f"not {cls._description}: its config has no 'servo'")
