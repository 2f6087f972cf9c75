"""A contract's observation terms, spelt out for one robot, and the check that their sizes add up."""

from collections.abc import Sequence
from typing import Any, get_args

import mujoco

from servowarp.errors import ServowarpError, suggest
from servowarp.files import naming
from servowarp.policies.contract import FRAME_KINDS, JOINT_KINDS, KINDS, Contract, Kind, Term
from servowarp.policies.frames import Frame, guess_frame
from servowarp.policies.joints import in_order
from servowarp.sim.scene import Scene


def spell_terms(
    contract: Contract, scene: Scene, known: Sequence[str], notes: list[str], *, from_mjlab: bool
) -> dict[str, Term]:
    """Each with its kind, history and frame, and with its joints where they are stated."""
    names, terms, guessed = contract.observations or (), {}, []
    for name in (name for name in contract.terms if name not in names):
        raise ServowarpError(f"terms.{name} is not among the observations; {suggest(name, names)}")
    for name in names:
        term = contract.terms.get(name, Term())
        kind = term.kind or KINDS.get(name)
        if kind is None:
            raise ServowarpError(
                f"the observation {name!r} is not known. Say what it is in a --contract file, with one of the kinds "
                f"{', '.join(get_args(Kind))}. To feed it zeros:\n"
                f'[terms."{name}"]\nkind = "constant"\nsize = 1  # how many values it has'
            )
        changes: dict[str, Any] = {"kind": kind, "history": term.history or contract.history}
        with naming(f"observation {name!r}"):
            if kind in FRAME_KINDS:
                text = term.frame or contract.imu
                if text:
                    frame = Frame.named(scene.model, scene.root, text)
                else:
                    frame = guess_frame(scene, kind, from_mjlab=from_mjlab)
                    guessed.append(f"{name} in {frame.label(scene.model)}")
                changes["frame"] = frame.label(scene.model)
            if kind in JOINT_KINDS and (patterns := term.joints or contract.observed_joints):
                changes["joints"] = in_order(patterns, known)
            _check_needs(name, kind, term, scene.model)
        terms[name] = term.replace(**changes)
    if guessed:
        notes.append(f"The policy is taken to read {', '.join(guessed)}; `imu`, or a term's `frame`, sets another.")
    return terms


def _check_needs(name: str, kind: Kind, term: Term, model: mujoco.MjModel) -> None:
    lacking = ""
    if kind == "phase" and term.period is None:
        lacking = "period = 0.6  # s of one gait cycle"
    elif kind == "constant" and not (term.value or term.size):
        lacking = "size = 1  # how many zeros; or give `value`"
    elif kind == "sensor" and term.sensor is None:
        lacking = 'sensor = "NAME"'
    if lacking:
        raise ServowarpError(f'it needs more in a --contract file:\n[terms."{name}"]\n{lacking}')
    if kind == "phase" and len(term.value or [0]) not in (1, 2 * len(term.shifts)):
        raise ServowarpError(f"`value` needs one number, or {2 * len(term.shifts)}")
    sensors = [model.sensor(sensor).name for sensor in range(model.nsensor)]
    if term.sensor is not None and term.sensor not in sensors:
        raise ServowarpError(f"the robot has no sensor {term.sensor!r}; {suggest(term.sensor, sensors)}")


def size_of(term: Term, model: mujoco.MjModel, actions: int) -> int:
    """Of one frame of a term that is spelt out."""
    if term.kind in JOINT_KINDS:
        return len(term.joints or ())
    match term.kind:
        case "last_action":
            return actions
        case "phase":
            return 2 * len(term.shifts)
        case "sensor":
            return int(model.sensor(term.sensor).dim[0])
        case "constant" | "height":
            return (term.size or 1) * len(term.value or [0])
    return 3


def observing(terms: dict[str, Term], joints: Sequence[str]) -> dict[str, Term]:
    """With these joints for the terms that name none."""
    return {
        name: term.replace(joints=joints) if term.kind in JOINT_KINDS and not term.joints else term
        for name, term in terms.items()
    }


def total_size(names: Sequence[str], terms: dict[str, Term], model: mujoco.MjModel, actions: int) -> int:
    return sum(size_of(terms[name], model, actions) * (terms[name].history or 1) for name in names)


def refuse_size(
    size: int, names: Sequence[str], terms: dict[str, Term], model: mujoco.MjModel, actions: int
) -> ServowarpError:
    parts = [
        f"{name} {size_of(terms[name], model, actions)}" + f" × {terms[name].history}" * (terms[name].history != 1)
        for name in names
    ]
    total = total_size(names, terms, model, actions)
    mend = "correct `observations`, `observed_joints` or `history`"
    if size % total == 0 and all(term.history == 1 for term in terms.values()):
        mend = f"if it sees {size // total} frames, write history = {size // total}"
    return ServowarpError(
        f"it takes {size} observations, but its terms add up to {total}: {' + '.join(parts)}; "
        f"{mend} in a --contract file"
    )


def check_widths(terms: dict[str, Term], model: mujoco.MjModel, actions: int) -> None:
    for name, term in terms.items():
        size = size_of(term, model, actions)
        for key, values in (("scale", term.scale), ("offset", term.offset)):
            if len(values) not in (1, size):
                raise ServowarpError(f"terms.{name}: {key} has {len(values)} values; give one, or {size}")
