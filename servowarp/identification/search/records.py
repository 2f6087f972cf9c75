"""The best servo of each model so far."""

import time

from servowarp.identification.rollouts.base import Rollout, as_candidates, as_simulated
from servowarp.runtime.simd import LANES
from servowarp.servos.servo import Servo


class Records:
    """Servos are judged on all the logs, as Sim would run them. Offers wait to be judged side by side."""

    def __init__(self, rollout: Rollout) -> None:
        self._rollout = rollout
        self._best: dict[str, tuple[float, Servo]] = {}
        self._waiting: list[Servo] = []
        self._started = time.perf_counter(), time.process_time()
        self.history: list[dict[str, float]] = []
        """The lowest error so far, each time that it fell."""

    def offer(self, servo: Servo) -> None:
        self._waiting.append(as_simulated(servo, self._rollout.timestep))
        if len(self._waiting) == LANES:
            self._judge()

    @property
    def best(self) -> dict[str, tuple[float, Servo]]:
        """The error and the servo, by model. Of two that tie, the later one."""
        self._judge()
        return self._best

    def _judge(self) -> None:
        if not self._waiting:
            return
        errors = self._rollout.errors(as_candidates(self._waiting)).tolist()
        for error, servo in zip(errors, self._waiting, strict=True):
            if servo.model not in self._best or error <= self._best[servo.model][0]:
                self._best[servo.model] = error, servo
        if not self.history or min(errors) < self.history[-1]["train_mae_rad"]:
            wall, cpu = time.perf_counter() - self._started[0], time.process_time() - self._started[1]
            self.history.append({"wall_s": wall, "cpu_s": cpu, "train_mae_rad": min(errors)})
        self._waiting = []
