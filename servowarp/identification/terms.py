"""The terms that a fit may add to a servo, each as the parameters that it frees and those that it sets."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from servowarp.identification.search.space import Axis, default_axes
from servowarp.identification.stated import SCALE_OF
from servowarp.servos.parameters import BEYOND_BAM, FITTED_ON_REQUEST, OFF, PARAMETERS
from servowarp.servos.registers import ControlTable
from servowarp.servos.servo import Servo

_USUAL_SIZE = {"kd": 0.01, "ki": 1.0}  # a gain times its scale, for each unit of P gain: s, and 1/s


@dataclass(frozen=True)
class Term:
    axes: dict[str, Axis] = field(default_factory=dict)
    fixed: dict[str, float] = field(default_factory=dict)
    assumed: str = ""
    """What a user must know if it is kept."""


def further_terms(servo: Servo) -> set[str]:
    """Those that it has beyond BAM's."""
    values = servo.parameters()
    names = (name for name in BEYOND_BAM if values[name] != OFF[name] and name not in SCALE_OF.values())
    return {PARAMETERS[name].term for name in names}


def searched_terms(axes: Mapping[str, Axis], settled: Collection[str]) -> dict[str, Term]:
    """The table's terms that have these axes, apart from those with a parameter that is already `settled`."""
    names: dict[str, list[str]] = {}
    for name in (name for name in FITTED_ON_REQUEST if name in axes):
        names.setdefault(PARAMETERS[name].term, []).append(name)
    terms = {term: Term({name: axes[name] for name in own}) for term, own in names.items() if not {*own} & {*settled}}
    terms.pop("encoder", None)  # the error is far too rough in the size of a count
    if "inertial_load" in terms:  # it counts or it does not
        terms["inertial_load"] = Term(fixed={"inertial_load": 1.0})
    return terms


def scale_term(gain: str, setting: float, kp: float) -> Term:
    """D or I at a known setting. No maker publishes all that its scale depends on, so that is fitted."""
    return Term(_axis(SCALE_OF[gain], kp / setting))


def unstated_term(gain: str, table: ControlTable, kp: float, scale: float | None = None) -> Term:
    """D or I where nobody says what was set. Logs show only the gain times its scale, so one of them is assumed."""
    option, name = f"--{gain[-2:]}", SCALE_OF[gain]
    factory = table.preset("factory").get(gain) if "factory" in table.presets and scale is None else None
    if isinstance(factory, float) and factory:
        assumed = (
            f"no {gain[-2:]} was given, so the factory's {factory:g} was assumed, and {name} goes by that; see {option}"
        )
        return Term(_axis(name, kp / factory), {gain: factory}, assumed)
    unit = scale or table.scales.get(name, 1.0)
    assumed = f"no {gain[-2:]} was given, so {gain} was fitted with a {name} of {unit:g}; see {option}"
    return Term(_axis(gain, kp / unit), {name: unit}, assumed)


def _axis(name: str, per_unit: float) -> dict[str, Axis]:
    search = PARAMETERS[name].search
    assert search
    return {name: default_axes({search.scale: per_unit * _USUAL_SIZE[search.scale]})[name]}
