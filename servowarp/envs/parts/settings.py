"""`Parts`: what a user may say of a robot's parts. Whatever is left out is found."""

from typing import Annotated

from pydantic import Field

from servowarp.settings import Names, NonNegative, Number, Positive, Settings


class Parts(Settings):
    trunk: str | None = None
    """The body whose mass and centre of mass vary. None takes the heaviest of those fixed to the free joint."""
    feet: Names | None = None
    """Whole-name patterns of geoms or bodies. None takes the links that the start pose stands on."""
    foot_sites: Names | None = None
    """A site on each sole, in the order of the feet. None adds one at the middle of each."""
    joints: Names | None = None
    """Patterns of the driven joints; the others hold the start pose. None takes those between trunk and feet."""
    mirror: dict[str, str] | None = None
    """Each left joint's right one. None finds them from the axes."""
    leeway: dict[str, tuple[Positive, Positive]] = Field(default_factory=dict)
    """rad that a joint may stray from the start pose, standing and moving, by pattern. Others go by their axis."""
    swing_height: Positive | None = None
    """m that a foot should rise. None takes an eighth of the trunk's height."""
    fall_height: NonNegative | None = None
    """m over the floor, under which the trunk's centre of mass has fallen. None takes 60% of the start's; 0 is off."""
    hulls: Names | None = None
    """The geoms whose touching pairs count as self-collision in a walk. None counts all the robot's own contacts."""
    head: Annotated[Names, Field(min_length=4, max_length=4)] | None = None
    """Two pitch joints, then yaw and roll, which follow a head command. None has no such command."""
    head_links: Names | None = None
    """The bodies whose centres of mass vary as the head's, from the neck on."""
    beak: str | None = None
    """For ground pick: the site that reaches for the floor, with its x axis pointing out."""
    sit_pose: dict[str, Number] | None = None
    """For sit-stand: rad by joint name or pattern, over the start pose."""
    sit_height: Positive | None = None
    """m of the trunk's origin over the floor."""
    crouch_pose: dict[str, Number] | None = None
    """Balanced on flat feet, just off the seat. It is given as `sit_pose` is."""
    crouch_height: Positive | None = None
    stand_height: Positive | None = None
