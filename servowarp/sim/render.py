"""Watching the first world: as pictures, in a video file, or in MuJoCo's viewer."""

import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import imageio.v2 as imageio
import mujoco
import numpy as np

from servowarp.errors import ServowarpError
from servowarp.files import make_folder, write_whole
from servowarp.sim.sim import Sim

Watcher = Callable[[], bool]
"""Call it after each control step. It returns False once the viewer's window is closed."""

_FRAME_SECONDS = 0.04
_SIZES = {".gif": (320, 240), ".mp4": (640, 480)}


def _pose(sim: Sim, data: mujoco.MjData) -> None:
    data.qpos = sim.qpos.numpy()[0]
    mujoco.mj_forward(sim.model, data)


def _follow(camera: mujoco.MjvCamera, sim: Sim) -> None:
    camera.type, camera.trackbodyid = mujoco.mjtCamera.mjCAMERA_TRACKING, sim.root
    camera.distance, camera.azimuth, camera.elevation = sim.model.stat.extent, 120, -12


def _has_display() -> bool:
    return sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


class Camera:
    def __init__(self, sim: Sim, width: int = 640, height: int = 480) -> None:
        self._sim, self._data, self._view = sim, mujoco.MjData(sim.model), mujoco.MjvCamera()
        _follow(self._view, sim)
        advice = "without a display, set MUJOCO_GL=egl (GPU) or MUJOCO_GL=osmesa (CPU)"
        if not _has_display() and os.environ.get("MUJOCO_GL", "glfw") == "glfw":
            raise ServowarpError(f"cannot render: {advice}")
        try:
            self._renderer = mujoco.Renderer(sim.model, height, width)
        except Exception as error:  # each OpenGL back end has errors of its own
            raise ServowarpError(f"cannot render ({error}); {advice}") from None

    def frame(self) -> np.ndarray:
        _pose(self._sim, self._data)
        self._renderer.update_scene(self._data, self._view)
        return self._renderer.render()

    def close(self) -> None:
        self._renderer.close()


@contextlib.contextmanager
def video(sim: Sim, path: Path) -> Iterator[Watcher]:
    """Record 25 frames a second into a GIF or an MP4."""
    kind = path.suffix.lower()
    if kind not in _SIZES:
        raise ServowarpError(f"{path}: a video's name must end in {' or '.join(_SIZES)}")
    if kind == ".mp4" and not find_spec("imageio_ffmpeg"):
        raise ServowarpError("MP4 needs an encoder: install servowarp's `video` extra, or name a .gif")
    make_folder(path.parent)
    stride = max(1, round(_FRAME_SECONDS / sim.control_dt))
    encoder = _encoder(path, stride * sim.control_dt)
    with contextlib.closing(Camera(sim, *_SIZES[kind])) as camera, encoder as add:
        steps = 0

        def watch() -> bool:
            nonlocal steps
            if steps % stride == 0:
                add(camera.frame())
            steps += 1
            return True

        yield watch


@contextlib.contextmanager
def _encoder(path: Path, frame_seconds: float) -> Iterator[Callable[[np.ndarray], None]]:
    """Gives the function that adds a frame. The file appears when the video is complete."""
    kind = path.suffix.lower()
    options: Any = {"duration": 1000 * frame_seconds, "loop": 0} if kind == ".gif" else {"fps": 1 / frame_seconds}
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder) / f"draft{kind}"
        with imageio.get_writer(draft, mode="I", **options) as writer:
            yield writer.append_data
        write_whole(path, draft.read_bytes())


@contextlib.contextmanager
def viewer(sim: Sim) -> Iterator[Watcher]:
    """Show the steps in MuJoCo's viewer, no faster than real time."""
    if not _has_display():
        raise ServowarpError("the viewer needs a display; save a video instead, with --video walk.gif")
    from mujoco.viewer import launch_passive

    data = mujoco.MjData(sim.model)
    try:
        window = launch_passive(sim.model, data)
    except RuntimeError as error:  # on macOS it asks for mjpython
        raise ServowarpError(f"cannot open the viewer: {error}") from None
    with window:
        _follow(window.cam, sim)
        shown = time.monotonic()

        def watch() -> bool:
            nonlocal shown
            with window.lock():
                _pose(sim, data)
            window.sync()
            time.sleep(max(0.0, shown + sim.control_dt - time.monotonic()))
            shown = time.monotonic()
            return bool(window.is_running())

        yield watch
