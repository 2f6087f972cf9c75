"""What the velocity task adds to its `Sim` step, while the bundled policy walks. Resets are included."""

import statistics
import time

from benchmarks.timing import seconds, spread
from servowarp.envs import Env, Policy, VelocityConfig

WORLDS, STEPS, ROUNDS = 1024, 25, 7


def main() -> None:
    env, policy, inner = Env(VelocityConfig(worlds=WORLDS, engine="mujoco")), Policy("bam"), []
    # Out of step with one another, as in training, so that some worlds time out at every step.
    env.episodes.length.numpy()[:] = [world * env.max_episode_steps // WORLDS for world in range(WORLDS)]
    sim_step = env.sim.step
    env.sim.step = lambda targets: inner.append(seconds(lambda: sim_step(targets)))
    ratios, rates = [], []
    for _ in range(ROUNDS + 1):
        inner.clear()
        outer = []
        for _ in range(STEPS):
            actions, started = policy.act(env.observations["actor"]), time.perf_counter()
            env.step(actions)
            outer.append(time.perf_counter() - started)
        ratios.append(sum(outer) / sum(inner))
        rates.append(WORLDS / statistics.mean(outer))
    print(f"{WORLDS} worlds: Env.step takes {spread(ratios[1:])} times its Sim.step")
    print(f"  control steps/s: {spread(rates[1:], ',.0f')}")


if __name__ == "__main__":
    main()
