"""Timings that other work has drowned choose no lasting winner. The clocks here are imaginary."""

import itertools
import json
import os
from types import SimpleNamespace

import pytest
import torch
import triton
import triton.language as tl
from tuning.examples import winners_of, work

import jitkit as jk
from jitkit.model.target import CPU, CUDA, Device
from jitkit.tuning import contention, hardware, machine, timing

MS = 1e-3


class Machine:
    """Each run takes `seconds()`, and loses its core for `waits()` more."""

    def __init__(self):
        self.now = self.waited = self.load = self.queueing = 0.0
        self.seconds, self.waits = lambda: MS, lambda: 0
        self.pauses = []

    def time(self, action):
        action()
        seconds, waited = self.seconds(), self.waits()
        self.now, self.waited = self.now + seconds + waited, self.waited + waited
        return seconds + waited

    def measure(self, device=CPU, blocks=1, to_beat=float("inf")):
        place = SimpleNamespace(
            device=Device(device, 0), time=self.time, method="", round_trip=lambda: self.queueing
        )
        return contention.measure(place, int, int, blocks, to_beat)


@pytest.fixture
def box(monkeypatch):
    box = Machine()
    clock = SimpleNamespace(perf_counter=lambda: box.now, sleep=box.pauses.append)
    monkeypatch.delenv("JITKIT_TRUST_TIMINGS")
    monkeypatch.setattr(timing, "time", clock)
    monkeypatch.setattr(contention, "time", clock)
    monkeypatch.setattr(contention, "os", SimpleNamespace(**vars(os)))
    monkeypatch.setattr(contention.os, "sched_getaffinity", lambda _: {0, 1, 2, 3})
    monkeypatch.setattr(hardware.Hardware, "time", lambda self, action: box.time(action))
    monkeypatch.setattr(machine, "seconds_waited", lambda: box.waited)
    monkeypatch.setattr(machine, "other_runnable_threads", lambda: 8)
    monkeypatch.setattr(machine, "foreign_load", lambda cores: box.load)
    contention.warn_once.cache_clear()
    return box


def saved_winners(tmp_path):
    jk.tuning.save(tmp_path / "winners.json")
    return json.loads((tmp_path / "winners.json").read_text())["winners"]


def test_a_thread_that_keeps_losing_its_core_is_drowned(box, monkeypatch):
    box.waits = itertools.cycle([0, 0, 0, 3 * MS]).__next__
    assert not box.measure().is_drowned
    box.waits = lambda: MS
    assert box.measure().is_drowned and box.measure().timing.median == pytest.approx(MS)
    assert not box.measure(to_beat=MS / 2).is_drowned  # It would have lost anyway.
    monkeypatch.setenv("JITKIT_TRUST_TIMINGS", "1")
    assert not box.measure().is_drowned


def test_a_steady_load_drowns_the_launches_that_need_its_cores(box):
    box.load = 0.5
    assert not box.measure(blocks=64).is_drowned
    box.load = 2
    assert box.measure(blocks=64, to_beat=MS / 2).is_drowned and not box.measure().is_drowned
    box.seconds = lambda: 5e-6
    assert not box.measure(blocks=64).is_drowned


@pytest.mark.parametrize("device", [CPU, CUDA])
def test_scattered_samples_are_drowned(box, device):
    for low, high, expected in [(MS, 1.1 * MS, False), (5e-6, 15e-6, False), (MS, 3 * MS, True)]:
        box.seconds = itertools.cycle([low, high]).__next__
        assert box.measure(device).is_drowned == expected


def test_a_gpu_that_keeps_an_idle_stream_waiting_is_shared(box):
    for box.queueing, expected in [(20e-6, False), (2 * MS, True)]:
        assert box.measure(CUDA).is_drowned == expected


def test_a_load_that_passes_is_waited_out(box, measured, tmp_path, caplog):
    x, space = torch.zeros(8), {"delay": [0, 1, 2]}
    box.waits = lambda: 0 if len(box.pauses) > 1 else MS
    work(space)(x, 8)
    assert (measured(), len(saved_winners(tmp_path)), caplog.text) == (3 + 1 + 3, 1, "")
    work(space)(x, 8)
    assert measured() == 0


def test_a_lasting_load_leaves_a_guess_and_stores_nothing(box, measured, tmp_path, caplog):
    x, space = torch.zeros(8), {"delay": [0, 1, 2]}
    box.waits = lambda: MS * (box.now > 10.5 * MS)  # The first candidate is timed in peace.
    kernel = work(space, key="n")
    for n in (8, 8, 4):
        kernel(x, n)
    assert (measured(), len(winners_of(kernel)), x[0]) == (2 * (3 + 3), 2, 3)
    assert caplog.text.count("too busy") == 1 and saved_winners(tmp_path) == []
    with jk.frozen(), pytest.raises(jk.Error, match="nothing like the key"):
        work(space, key="n")(x, 8)
    box.waits = lambda: 0
    work(space, key="n")(x, 8)
    assert measured() == 3 and len(saved_winners(tmp_path)) == 1


def put(x, B: tl.constexpr):
    tl.store(x + tl.arange(0, B), 1.0, tl.arange(0, B) < 8)


@pytest.mark.parametrize("cache_results", [False, True])
def test_tritons_autotuner_likewise(box, measured, tmp_path, caplog, monkeypatch, cache_results):
    def run():
        configs = [triton.Config({"B": size}, num_warps=n) for size in (8, 16) for n in (1, 2)]
        kernel = triton.autotune(configs, [], cache_results=cache_results)(triton.jit(put))
        with jk.patch_triton():
            for _ in range(2):
                kernel[(1,)](torch.zeros(8))
        return kernel

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    box.waits = lambda: MS
    run()
    assert (measured(), saved_winners(tmp_path), caplog.text.count("too busy")) == (2 + 3, [], 1)
    # The first timing is drowned, and only the repeated one shows that it is the faster.
    start, box.pauses[:] = box.now, []
    box.waits = lambda: MS * (box.now < start + 22 * MS)
    box.seconds = lambda: MS / 2 if box.pauses else 1.2 * MS if box.waits() else MS
    kernel = run()
    assert (measured(), kernel.best_config.kwargs) == (2 + 1, {"B": 8})
    assert [times[0] for times in kernel.configs_timings.values()] == pytest.approx(
        [0.5, 0.5, 1, 1]
    )
    run()
    assert (measured(), len(saved_winners(tmp_path))) == (0, 1)


def test_linuxs_counts_are_read_from_the_right_columns(monkeypatch):
    ticks, now = os.sysconf("SC_CLK_TCK"), [0]
    files = {"/proc/thread-self/schedstat": "7 2000000 3", "/proc/loadavg": "0.4 0.9 1.5 5/149 13"}

    def read(path):
        # Each core spends a quarter of its time on user code, and a quarter with the hypervisor.
        n = now[0] * ticks
        stat = [f"cpu{core} {n} 0 0 {n} {n} 0 0 {n} {n} 0" for core in ("", 0, 1, 10)]
        return stat if path == "/proc/stat" else [files[path]]

    clock = SimpleNamespace(
        monotonic=lambda: 4 * now[0], process_time=lambda: now[0], sleep=lambda _: now.insert(0, 1)
    )
    monkeypatch.setattr(machine, "_read", read)
    monkeypatch.setattr(machine, "time", clock)
    monkeypatch.setattr(machine, "_last_look", (-9, 0))
    assert (machine.seconds_waited(), machine.other_runnable_threads()) == (
        pytest.approx(2 * MS),
        4,
    )
    assert machine.foreign_load({0, 1}) == 2 * 0.5 - 0.25
