"""A step commits whole or not at all."""

import concurrent.futures
import signal

import numpy as np
import pytest

import kernelflow as kf
from kernelflow.errors import InvalidArgumentError
from kernelflow.runtime.devices import CPU
from kernelflow.runtime.variable import whole_step


class Counter:
    """Its step writes before and after a lookup that can fail."""

    def __init__(self):
        self.before, self.after = kf.Variable(0), kf.Variable(0.0)
        self.table = kf.constant([1.0, 2.0])
        self.traced = kf.function(self.step)

    def step(self, index):
        self.before.assign_add(1)
        return self.after.assign_add(kf.gather(self.table, index)).read_value()

    def eager(self, index):
        with whole_step():
            return self.step(index)

    def state(self):
        return int(self.before), float(self.after)


GOOD, BAD = np.int32(1), np.int32(7)


@pytest.mark.parametrize("how", ["traced", "eager"])
def test_a_bad_index_voids_its_step_and_is_raised_once(device, how):
    counter = Counter()
    step = getattr(counter, how)
    step(GOOD)
    with pytest.raises(InvalidArgumentError, match=rf"gather: index 7 .*\n  called at {__file__}:\d+\n"):
        step(BAD)
        kf.async_wait()
    assert counter.state() == (1, 2)
    assert float(step(GOOD)) == 4


def test_work_behind_a_failure_is_voided_and_earlier_results_stay(gpu):
    counter, other = Counter(), kf.Variable(1.0)
    earlier, failed, behind = counter.traced(GOOD), counter.traced(BAD), counter.traced(GOOD)
    other.assign(5.0)
    derived = behind + 1
    assert float(earlier) == 2
    for _ in range(2):
        for use in (derived.numpy, failed.numpy, behind.numpy, lambda: failed * 2, lambda: kf.Variable(behind)):
            with pytest.raises(InvalidArgumentError, match="index 7"):
                use()
    assert (*counter.state(), float(other), float(earlier)) == (1, 2, 1, 2)
    assert float(counter.traced(GOOD)) == 4


def test_an_old_error_does_not_clear_a_new_one(gpu):
    counter = Counter()
    old = counter.traced(BAD)
    with pytest.raises(InvalidArgumentError, match="index 7"):
        kf.async_wait()
    counter.traced(np.int32(9))
    with pytest.raises(InvalidArgumentError, match="index 7"):
        old.numpy()
    with pytest.raises(InvalidArgumentError, match="index 9"):
        kf.async_wait()


def test_a_loop_that_never_waits_still_hears_within_a_few_steps(gpu):
    counter, submitted = Counter(), 0
    with pytest.raises(InvalidArgumentError, match="index 7"):
        for submitted in range(100):
            counter.traced(BAD if submitted == 10 else GOOD)
    assert submitted <= 15 and counter.state() == (10, 20)


def test_each_thread_has_its_own_flag(gpu):
    counter = Counter()
    failed = counter.traced(BAD)

    def elsewhere():
        with kf.device("GPU:0"):
            with pytest.raises(InvalidArgumentError, match="index 7"):
                failed + 1
            return float(counter.traced(GOOD))

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        assert pool.submit(elsewhere).result() == 2
    with pytest.raises(InvalidArgumentError, match="index 7"):
        kf.async_wait()
    assert counter.state() == (1, 2)


def test_threads_may_share_a_step(device):
    counter = Counter()

    def work(_):
        with kf.device(device):
            for _ in range(25):
                counter.traced(GOOD)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert counter.state() == (100, 200)


def test_a_failure_on_the_gpu_voids_a_write_on_the_cpu():
    on_cpu = kf.Variable(0)

    @kf.function
    def step(index):
        on_cpu.assign_add(1)
        with kf.device("GPU:0"):
            kf.gather(kf.ones([2]), index)

    with pytest.raises(InvalidArgumentError, match="index 7"):
        step(BAD)
    assert int(on_cpu) == 0


def test_an_exception_in_an_eager_step_commits_nothing(device):
    counter = Counter()
    with pytest.raises(ZeroDivisionError), whole_step():
        assert [float(counter.traced(GOOD)) for _ in range(2)] == [2, 4]
        raise ZeroDivisionError
    assert counter.state() == (0, 0)


@pytest.mark.parametrize("wrap", [kf.function, whole_step()], ids=["traced", "eager"])
def test_ctrl_c_waits_for_the_commit(monkeypatch, wrap):
    a, b = kf.Variable([1.0]), kf.Variable([1.0, 1.0])
    new_a, new_b, run = -a, -b, CPU.run

    @wrap
    def step():
        a.assign(new_a)
        b.assign(new_b)

    def interrupted(executable, addresses):
        run(executable, addresses)
        if a.home.ptr in addresses:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(CPU, "run", interrupted)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            step()
    finally:
        signal.signal(signal.SIGINT, previous)
    assert [*a.numpy(), *b.numpy()] == [-1] * 3
