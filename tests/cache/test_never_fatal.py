"""A fault in the cache costs a recompile, and nothing else."""

import os
import pickle
import random
import signal
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing

import pytest
from cache.samples import build

import jitkit as jk
from jitkit.jit.cache import entries, local


def execute(cache_dir, *statement):
    with closing(sqlite3.connect(cache_dir / "v1/cache.db")) as index, index:
        return index.execute(*statement).fetchall()


def test_sixteen_cold_processes_compile_once():
    script = "from cache.samples import *; print(flush=True); input(); print(build(7))"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    children = [subprocess.Popen([sys.executable, "-c", script], **pipes) for _ in range(16)]
    for child in children:
        child.stdout.readline()
    for child in children:
        print(file=child.stdin, flush=True)
    assert sorted(child.communicate()[0] for child in children) == ["0\n"] * 15 + ["1\n"]


def test_kills_at_random_moments(run_python):
    printed = run_python("""
        import os, random, signal, time, warnings
        from cache.samples import *
        from jitkit.jit.cache import entries, local

        warnings.simplefilter("error")
        build(1)
        generator = random.Random(0)
        for moment in range(100):
            if not (child := os.fork()):
                while True:  # mostly inside the store, where a kill can do harm
                    for i in range(moment % 20):
                        filler = entries.Entry("timings", body=os.urandom(99999))
                        entries.write(local.current(), str(i), filler)
                    build(100 + moment)
            time.sleep(generator.uniform(0, 0.04))
            os.kill(child, signal.SIGKILL)
            assert os.waitpid(child, 0)[1] == signal.SIGKILL
            build(100 + moment)
        print(build(1), all(entries.unseal(*item) for item in local.current().items()))
    """)
    assert printed == "0 True\n"


def test_a_stopped_lock_holder_costs_a_bounded_wait(monkeypatch):
    script = """if 1:
        import os, signal
        from cache.samples import *
        from jitkit.languages.cuda import compiler
        compiler.build = lambda recipe: os.kill(os.getpid(), signal.SIGSTOP)
        build(5)"""
    with subprocess.Popen([sys.executable, "-c", script]) as holder:
        assert os.WSTOPSIG(os.waitpid(holder.pid, os.WUNTRACED)[1]) == signal.SIGSTOP
        monkeypatch.setattr(local, "LOCK_SECONDS", 0.2)
        try:
            assert (build(5), build(5)) == (1, 0)
        finally:
            holder.kill()


def test_damaged_entries_are_compiled_again(cache_dir):
    build(1), build(2)
    rows = execute(cache_dir, "SELECT key, value FROM Cache ORDER BY rowid")
    (key, good), (_, other) = (row for row in rows if not entries.unseal(*row).is_of_step)
    generator = random.Random(0)
    damages = [b"", good[:-1], good[:32], good + b"\0", other, None, 5, "text"]
    for _ in range(12):
        flipped = bytearray(good)
        flipped[generator.randrange(len(good))] ^= 1 << generator.randrange(8)
        damages.append(bytes(flipped))
    for damaged in damages:
        execute(cache_dir, "UPDATE Cache SET value = ? WHERE key = ?", (damaged, key))
        assert (build(1), build(1)) == (1, 0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("is_open", [True, False])
@pytest.mark.parametrize("damage", ["junk", "empty", "cut", "scribble", "delete", "table"])
def test_a_damaged_index_mends_itself(cache_dir, damage, is_open):
    build(1)
    path = cache_dir / "v1/cache.db"
    good, junk = path.read_bytes(), random.Random(0).randbytes(50000)
    if damage == "delete":
        path.unlink()
    elif damage == "table":
        execute(cache_dir, "ALTER TABLE Cache RENAME COLUMN value TO other")
    else:
        contents = {"junk": junk, "empty": b"", "cut": good[:9000], "scribble": good[:4096] + junk}
        path.write_bytes(contents[damage])
    if not is_open:
        local._store.cache_clear()
    build(1)
    assert (build(2), build(2)) == (1, 0)


class Planted:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_planted_pickle_is_never_loaded(cache_dir, tmp_path):
    build(1)
    planted, bystander = pickle.dumps(Planted(tmp_path / "ran")), tmp_path / "bystander"
    bystander.write_bytes(planted)
    execute(
        cache_dir, "UPDATE Cache SET mode = 4, value = ?, filename = ?", (planted, str(bystander))
    )
    execute(
        cache_dir, "INSERT INTO Cache(key, raw, mode, value) VALUES (?, 0, 4, ?)", [planted] * 2
    )
    assert build(1) == 1
    assert len(list(local.current().items())) == 3  # The planted row, the kernel and NVRTC's run.
    local.current().clear()
    assert bystander.exists() and not (tmp_path / "ran").exists()


IN_MEMORY = """
    import resource, sys, warnings
    from cache.samples import *
    if len(sys.argv) > 1:
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]),) * 2)
    with warnings.catch_warnings(record=True, action="always") as caught:
        results = [run(source(value))[0] for value in range(2, 22)]
    print(results == list(range(2, 22)), [str(each.message)[:28] for each in caught])
"""
ONE_WARNING = "True ['jitkit: cannot use the cache']\n"


@pytest.mark.parametrize("room", [8192, 70000])
def test_a_full_disk(run_python, room):
    # Under the limit Python would cut its own bytecode short, and break later imports.
    assert run_python(IN_MEMORY, room, PYTHONDONTWRITEBYTECODE="1") == ONE_WARNING
    assert (build(1), build(1)) == (1, 0)


def test_a_read_only_home(run_python):
    nowhere = {"HOME": "/proc/self", "JITKIT_CACHE_DIR": "", "XDG_CACHE_HOME": ""}
    assert run_python(IN_MEMORY, **nowhere) == ONE_WARNING


def test_fork_and_spawn(run_python):
    printed = run_python("""
        import multiprocessing
        from cache.samples import *
        if __name__ == "__main__":
            run(source(1))
            for method, new in (("fork", 2), ("spawn", 3)):
                with multiprocessing.get_context(method).Pool(2) as pool:
                    print(sorted(pool.map(run, map(source, [1, new, new]), 1)), run(source(new)))
    """)
    assert printed == "[(1, 0), (2, 0), (2, 1)] (2, 0)\n[(1, 0), (3, 0), (3, 1)] (3, 0)\n"


def test_the_folder_is_private(cache_dir, tmp_path, monkeypatch):
    (cache_dir / "v1").mkdir(0o777, parents=True)
    build(1)
    assert stat.S_IMODE((cache_dir / "v1").stat().st_mode) == 0o700
    local._store.cache_clear()
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.warns(RuntimeWarning, match="belongs to another user"):
        assert build(1) == 1


def test_the_least_recently_used_go_first(cache_dir, monkeypatch):
    monkeypatch.setenv("JITKIT_CACHE_LIMIT", "400K")
    build(1), build(2)
    for filler in range(100):
        local.current().put(f"filler {filler}", bytes(10000))
        assert build(1) == 0
    assert (cache_dir / "v1/cache.db").stat().st_size <= 400 * 1024
    assert build(2) == 1
    monkeypatch.setenv("JITKIT_CACHE_LIMIT", "lots")
    with pytest.raises(jk.ArgumentError, match="JITKIT_CACHE_LIMIT is 'lots'"):
        build(1)
