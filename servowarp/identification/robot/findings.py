"""How well a robot's logs pin its fit down: the ensemble, intervals and flags, as plain data for a report."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from servowarp.identification import flags
from servowarp.identification.robot import search
from servowarp.identification.robot.families import ServoFamily
from servowarp.identification.robot.selection import CrossValidation
from servowarp.identification.robot.space import RobotSpace
from servowarp.identification.search import uncertainty
from servowarp.progress import Progress

_FAR = 2.0  # times the stall torque that a servo started with. Another supply or gearbox explains less
_ADVICE = "add the motions of `servowarp trajectories --robot`, which vary each joint's load and speed"


class Findings:
    def __init__(self, problem: search.RobotProblem, point: np.ndarray, disagreement: float) -> None:
        """`disagreement` is that of `search.disagreement`."""
        self._disagreement = disagreement
        self._problem, self._space, self._point = problem, problem.space, point
        self._sensitivity = uncertainty.Sensitivity.at(problem, point) if len(point) else None
        self.members: list[np.ndarray] = []
        self._intervals: dict[str, tuple[float, float]] = {}
        self._interrupted = False

    def resample(self, count: int, seed: int, progress: Progress) -> None:
        problem, point, sensitivity = self._problem, self._point, self._sensitivity
        if not sensitivity or len(problem.rollout.logs) < uncertainty.MIN_LOGS:
            return
        fits = uncertainty.resampled_fits(problem, point, sensitivity, seed)
        try:
            for done in range(count):
                progress("resampling episodes", done / count)
                self.members.append(next(fits))
            if self.members:
                self._intervals = uncertainty.intervals(problem, point, self.members, sensitivity)
        except KeyboardInterrupt:
            self._interrupted = True

    def of_joint(self, joint: str) -> dict[str, Any]:
        """Its family and parameters; and its stiffness and damping, which hold even where kt and R are effective."""
        by_joint = self._space.by_joint(np.array([self._point, *self.members]))
        if joint not in by_joint:
            return {"family": None, "parameters": {}}
        family, values = by_joint[joint]
        shown = {name: values[name][0] for name in family.axes if name in family.usually_fitted or self._moves(name)}
        found = {"family": family.name, "parameters": shown}
        for name, sizes in family.behaviour(joint, values).items():
            logs = np.log(np.broadcast_to(sizes, 1 + len(self.members)) + 1e-12)
            found[name] = np.exp(logs[0])
            if self._intervals:
                reach = uncertainty.half_width(logs[1:] - logs[0], len(self._problem.rollout.logs))
                found[f"{name}_interval"] = np.exp(logs[0] + np.array([-reach, reach]))
        return found

    def _moves(self, parameter: str) -> bool:
        return bool(self._space.axes_of(parameter))

    def describe(self, assumed: Sequence[str], has_several_gains: bool) -> dict[str, Any]:
        space, unknowns = self._space, self._space.unknowns
        chosen = set(space.options) - unknowns.always
        validation = CrossValidation(self._problem, self._point) if chosen else None
        parameters = {}
        for axis, (name, value) in enumerate(zip(space.free, space.values(self._point), strict=True)):
            slots = [unknowns.slots[index] for index in np.flatnonzero(space.ties == axis)]
            parameters[name] = {
                "value": value,
                "unit": slots[0].unit,
                "joints": [slot.owner for slot in slots if slot.family],
                "bounds": (slots[0].axis.low, slots[0].axis.high),
                "interval": self._intervals.get(name),
                "gain_rad": validation.gains(name, chosen).sum() if validation and name in chosen else None,
            }
        raised = [*(flags.flag("assumed", [], text) for text in assumed), *self._flags(assumed, has_several_gains)]
        return {
            "parameters": parameters,
            "loads": self._loads(),
            "flags": raised,
            "ensemble": [dict(zip(space.free, space.values(member), strict=True)) for member in self.members],
            "interrupted": self._interrupted,
        }

    def _loads(self) -> dict[str, Any]:
        """For each zero and mass its value, and whether the motion shows it."""
        space, unknowns = self._space, self._space.unknowns
        deviations, loads = _load_deviations(self._problem, self._point), {}
        for index, value in zip(unknowns.loads, space.load_values(self._point[None])[0], strict=True):
            slot = unknowns.slots[index]
            if slot.name in unknowns.fixed:
                verdict = "fixed"
            elif slot.name in space.options:
                verdict = "fitted"
            elif slot.name not in unknowns.options:
                verdict = "absorbed"
            elif deviations[slot.name] >= uncertainty.LOOSE:
                verdict = "not_shown"
            else:
                verdict = "no_gain" if len(self._problem.rollout.logs) >= search.MIN_FOLDS else "not_tried"
            loads[slot.name] = {"value": value, "unit": slot.unit, "verdict": verdict}
        return loads

    def _flags(self, assumed: Sequence[str], has_several_gains: bool) -> Iterator[flags.Flag]:
        space, count = self._space, len(self._problem.rollout.logs)
        motors = [list(space.free)[axis] for name in ("kt", "R") for axis in space.axes_of(name)]
        if motors:
            why = "one gain and an unknown supply" if any("supply is unknown" in text for text in assumed) else ""
            why = why if not has_several_gains else why.replace("one gain and ", "")
            yield flags.flag(
                "effective",
                motors,
                "kt and R are effective values: " + (f"with {why}, " if why else "") + "positions show only the "
                "stiffness kt V / R and the damping kt² / R, and those only against the model's masses. They hold at "
                "this gain and voltage; the currents that follow from them are not measured",
            )
        for family in {slot.family: None for slot in space.unknowns.slots if isinstance(slot.family, ServoFamily)}:
            if family and "friction_viscous" not in family.usually_fitted and not self._moves("friction_viscous"):
                message = f"torque is never off in the fitted logs, so the {family.name}'s viscous friction cannot be "
                yield flags.flag("never_released", [], message + "told from back-EMF, and keeps its starting value")
        if self._disagreement:
            yield flags.flag(
                "not_one_joint",
                [],
                f"the search moves one joint at a time, which is {np.degrees(self._disagreement):.2f}° from Sim here. "
                "Passive or linked joints, backlash, contacts and limits do that. The errors are still Sim's, but the "
                "parameters, zeros and masses may be wrong; --fix those that you know",
            )
        yield from self._far_from_start()
        yield from self._not_from_the_logs()
        if self._sensitivity:
            groups = uncertainty.loose_groups(self._problem, self.members, self._sensitivity)
            yield from flags.parameter_flags(space, self._point, groups, lambda name: _ADVICE)
        if count < search.MIN_FOLDS:
            message = f"cross-validation needs {search.MIN_FOLDS} fitted episodes, so like joints share all their "
            yield flags.flag("few_logs", [], message + "parameters, and no zero or mass was fitted")
        if count < uncertainty.MIN_LOGS:
            yield flags.too_few_to_resample()

    def _not_from_the_logs(self) -> Iterator[flags.Flag]:
        by_joint, fitted = self._space.by_joint(self._point[None]), self._space.unknowns.fitted
        if others := [joint for joint in by_joint if joint not in fitted]:
            message = (
                f"not fitted, and so given the median parameters of the like joints that were: {', '.join(others)}"
            )
            yield flags.flag("borrowed", [], message)
        for joint, (family, values) in by_joint.items():
            if joint in fitted and values["armature"][0] == family.least_armature(joint, values)[0]:
                message = f"the armature of {joint} is the least that is stable at this step; try a smaller --timestep"
                yield flags.flag("at_bound", [], message)

    def _far_from_start(self) -> Iterator[flags.Flag]:
        """Free motion hardly shows how strong a servo is, and a grasp or a push in simulation depends on it."""
        far = []
        for joint, (family, values) in self._space.by_joint(self._point[None]).items():
            if isinstance(family, ServoFamily):
                times = values["kt"][0] / values["R"][0] / (family.servo.kt / family.servo.R)
                far += [f"{joint} ({times:.2g} times)"] * (not 1 / _FAR < times < _FAR)
        if far:
            message = (
                f"kt / R, which sets the stall torque up to any current limit, is far from the starting servo's on "
                f"{', '.join(far)}. That suits this motion, but forces in contact would be off; check --kp and the "
                "masses, or hold it with --bound R=LOW:HIGH"
            )
            yield flags.flag("far_from_start", [], message)


def _load_deviations(problem: search.RobotProblem, point: np.ndarray) -> dict[str, float]:
    """How well the motion shows each zero and mass, with all of them free: standard deviations in coordinates."""
    unknowns = problem.space.unknowns
    loads = [name for name, held in unknowns.options.items() if held[0] in unknowns.loads]
    space = RobotSpace.keeping(unknowns, [*problem.space.options, *loads])
    if not loads:
        return {}
    sensitivity = uncertainty.Sensitivity.at(
        replace(problem, space=space), space.nearest(problem.space.in_slots(point))
    )
    return {name: float(size) for name, size in zip(space.free, sensitivity.deviations, strict=True) if name in loads}
