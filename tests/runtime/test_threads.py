import gc
import signal
import threading
import time
import weakref

import pytest

from servowarp.runtime.threads import Split


def fail():
    raise ValueError("from a part")


def test_parts_run_at_the_same_time():
    both, met = threading.Barrier(2, timeout=30), []
    Split([lambda: met.append(both.wait())] * 2)()
    assert sorted(met) == [0, 1]


@pytest.mark.parametrize("failing", [0, 1, 2])
def test_an_error_reaches_the_caller_only_once_every_part_has_ended(failing):
    ended = []
    parts = [lambda: ended.append(time.sleep(0.02))] * 3
    parts[failing] = fail
    with pytest.raises(ValueError, match="from a part"):
        Split(parts)()
    assert len(ended) == 2


def test_ctrl_c_during_the_wait_lets_the_other_part_end(request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    ended = []

    def interrupt_then_work():
        time.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        ended.append(time.sleep(0.05))

    with pytest.raises(KeyboardInterrupt):
        Split([lambda: None, interrupt_then_work])()
    assert len(ended) == 1


def test_an_idle_thread_keeps_no_launch_alive():
    def launch():
        pass

    freed = threading.Event()
    weakref.finalize(launch, freed.set)
    Split([launch, launch])()
    del launch
    gc.collect()
    assert freed.wait(timeout=30)
