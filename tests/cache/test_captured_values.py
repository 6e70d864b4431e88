"""A kernel's source is made again when a value that it read changes, and only then."""

import contextlib
import os
import sys
import textwrap
import types

import numpy as np
import pytest

import jitkit as jk
from jitkit.launcher.captures import MISSING, Captures

IMPORTS = """
import argparse, array, collections, contextlib, contextvars, dataclasses, enum, functools, io
import logging, os, pathlib, threading, types, weakref, numpy as np, torch, jinja2, helper
"""
HELPER = """
SCALE = 1
def scale(): return SCALE
def with_default(a=1, *, b=[1]): return a, b
def counter():
    n = 1
    def read(): return n
    def write(value):
        nonlocal n
        n = value
    return read, write
read, write = counter()
class Base:
    factor = 1
    def method(self): return self.factor * SCALE
    @property
    def doubled(self): return [2 * self.factor]
    @classmethod
    def of_class(cls): return cls.factor
    @staticmethod
    def static(): return SCALE
    def __getitem__(self, key): return SCALE
class Derived(Base):
    def method(self): return super().method()
def decorated(function):
    def wrapper(*args): return function(*args)
    return wrapper
"""
DATACLASS = "@dataclasses.dataclass({})\nclass C:\n  v: object\nc = C([1])"

# Each case is a definition, an expression that the kernel's function evaluates, and a change.
NOTICED = [
    ("c = {'a': {'b': 1}}", "c['a']['b']", "c['a']['b'] = 2"),
    ("c = {'a': [({'b': {1}},)]}", "c", "c['a'][0][0]['b'].add(2)"),
    ("c = {'a': 1}", "list(c)", "c['b'] = c.pop('a')"),
    ("c = {}", "c.get('a', 1)", "c['a'] = 2"),
    ("c = {'a': [1]}", "c.get('a')", "c['a'][0] = 2"),
    ("c = [1]", "c", "c[0] = 1.0"),
    ("c = [1]", "c", "c[0] = True"),
    ("c = [0.0]", "c", "c[0] = -0.0"),
    ("c = (1, (0.0,))", "c", "c = (1, (-0.0,))"),
    ("c = {1}", "c", "c.clear(); c.add(True)"),
    ("c = [1]; c.append(c)", "c", "c[0] = 2"),
    ("c = [1]\nfor _ in range(5): c = [c]", "c", "c[0][0][0][0][0][0] = 2"),
    ("c = collections.OrderedDict(a=1, b=2)", "list(c)", "c.move_to_end('a')"),
    ("c = collections.defaultdict(list)", "c['a']", "c['a'].append(1)"),
    ("c = collections.deque([[1], 2])", "c", "c.rotate()"),
    ("c = collections.deque([[1], 2])", "c", "c[0][0] = 3"),
    ("d = {}; c = collections.ChainMap(d)", "c.get('a')", "d['a'] = 1"),
    ("d = {'a': 1}; c = types.MappingProxyType(d)", "c['a']", "d['a'] = 2"),
    ("d = {'a': 1}; get = d.get", "get('a')", "d['a'] = 2"),
    ("c = collections.namedtuple('C', 'v')([1])", "c.v", "c.v[0] = 2"),
    (DATACLASS.format(""), "dataclasses.asdict(c)", "c.v = 2"),
    (DATACLASS.format("slots=True"), "c", "c.v = 2"),
    (DATACLASS.format("frozen=True"), "c", "c.v[0] = 2"),
    ("c = [types.SimpleNamespace(v=1)]", "c[0].v", "c[0].v = 2"),
    ("c = argparse.Namespace()", "getattr(c, 'v', 1)", "c.v = 2"),
    ("c = threading.local(); c.v = 1", "c.v", "c.v = 2"),
    ("c = threading.local()", "getattr(c, 'v', 1)", "c.v = 2"),
    ("c = contextvars.ContextVar('c', default=1)", "c.get()", "c.set(2)"),
    ("c = helper.Base(); r = weakref.ref(c)", "r().factor", "c.factor = 2"),
    ("c = io.StringIO()", "c.getvalue()", "c.write('a')"),
    ("c = np.zeros(4)", "c[1]", "c[1] = -0.0"),
    ("c = np.zeros((4, 4))[::2, 1]", "c.sum()", "c.base[2, 1] = 1"),
    ("c = np.zeros(4)", "c.tolist()", "c.resize((2, 2), refcheck=False)"),
    ("c = np.array([{}, 1])", "c[0]", "c[0]['a'] = 1"),
    ("c = bytearray(2)", "c", "c[0] = 1"),
    ("c = array.array('i', [1])", "c[0]", "c[0] = 2"),
    ("c = torch.zeros(2)", "c.size(0), c.shape, c.device", "c.resize_(3)"),
    ("", "torch.is_grad_enabled()", "stack.enter_context(torch.no_grad())"),
    ("", "helper.scale()", "helper.SCALE = 2"),
    ("from helper import scale", "[scale() for _ in 'a']", "helper.SCALE = 2"),
    ("", "helper.read()", "helper.write(2)"),
    ("", "helper.with_default()", "helper.with_default.__defaults__ = (2,)"),
    ("", "helper.with_default()", "helper.with_default.__kwdefaults__['b'][0] = 2"),
    ("", "helper.scale()", "helper.scale.__code__ = (lambda: 2).__code__"),
    ("c = helper.Base()", "c.method()", "helper.SCALE = 2"),
    ("c = helper.Base()", "c.method()", "c.factor = 2"),
    ("c = helper.Derived()", "c.method()", "helper.Base.factor = 2"),
    ("c = helper.Derived()", "c.doubled", "helper.Derived.factor = 2"),
    ("c = helper.Base()", "c.method()", "helper.Base.method = lambda self: 2"),
    ("c = helper.Base()", "c[0]", "helper.SCALE = 2"),
    ("", "helper.Derived.of_class()", "helper.Base.factor = 2"),
    ("", "helper.Base.static()", "helper.SCALE = 2"),
    ("", "helper.Derived().method()", "helper.Base.factor = 2"),
    ("c = {'f': helper.Base().method}", "c['f']()", "helper.SCALE = 2"),
    ("c = functools.partial(helper.with_default, b=[1])", "c()", "c.keywords['b'][0] = 2"),
    ("c = functools.partial(helper.scale)", "c()", "helper.SCALE = 2"),
    ("c = helper.decorated(helper.scale)", "c()", "helper.SCALE = 2"),
    ("c = torch.no_grad()(helper.scale)", "c()", "helper.SCALE = 2"),
    ("c = functools.singledispatch(lambda x: 1)", "c(1)", "c.register(int, lambda x: 2)"),
    ("c = functools.cache(helper.scale)", "c()", "helper.SCALE = 2; c.cache_clear()"),
    ("c = functools.cache(lambda: [1])", "c()", "c()[0] = 2"),
    ("c = functools.lru_cache(lambda: [1])", "c()", "c()[0] = 2"),
    ("c = functools.cache(iter([1, 2]).__next__)", "c()", "c.cache_clear()"),
    ("def f():\n  import helper as h\n  return h.SCALE", "f()", "helper.SCALE = 2"),
    ("def f():\n  from helper import read, scale\n  return scale()", "f()", "helper.SCALE = 2"),
    ("def f():\n  import helper\n  return (lambda: helper.SCALE)()", "f()", "helper.SCALE = 2"),
    ("", "os.environ.get('TILE')", "os.environ['TILE'] = '2'"),
    ("", "os.getenv('TILE', '1')", "os.environ['TILE'] = '2'"),
    ("name = 'TILE'", "os.getenv(name)", "os.environ['TILE'] = '2'"),
    ("", "'TILE' in os.environ", "os.environ['TILE'] = '2'"),
    ("", "getattr(helper, 'NEW', 1)", "helper.NEW = 2"),
    ("c = jinja2.Template('{{ f() }}')", "c.render(f=helper.scale)", "helper.SCALE = 2"),
    ("c = jinja2.Environment().from_string('{{ n }}')", "c.render()", "c.globals['n'] = 2"),
    ("", "getattr(helper.scale, 'n', 1)", "helper.scale.n = 2"),
    ("", "abs(-1)", "abs = str"),
    ("def f():\n  try: return NEW\n  except NameError: return 1", "f()", "NEW = 2"),
    (
        "def f():\n  try: return helper.NEW\n  except AttributeError: return 1",
        "f()",
        "helper.NEW = 2",
    ),
]
IGNORED = [
    ("c = {'a': 1000, 'step': 0}", "c['a'], c.get('b')", "c['step'] = 1; c['a'] = int('1000')"),
    ("c = helper.Base()", "c.method(), c.doubled", "c.step = 1"),
    ("c = []", "c.append(1)", "c.append(2)"),
    ("c = torch.zeros(2)", "c.shape[0], c.dtype, c.numel()", "c += 1"),
    ("c = enum.Enum('E', 'a b').a", "c.value, c", "pass"),
    ("c = functools.cache(lambda x: x)", "c(1)", "c(2)"),
    ("c = logging.getLogger('a')", "c.debug('a')", "logging.getLogger('a.b')"),
    ("c = pathlib.Path('a')", "c / 'b', c.name, np.prod([1])", "hash(c)"),
    ("", "os.environ.get('TILE'), helper.scale()", "os.environ['OTHER'] = helper.OTHER = '1'"),
]
UNGUARDABLE = [
    ("c = torch.zeros(2)", "c.tolist()", "c.numpy()[0] = 1"),
    ("c = np.zeros(1 << 20)", "c[5]", "c[5] = 1"),
    ("c = [[i] for i in range(3000)]", "c[2999]", "c[2999][0] = 1"),
    ("c = 1", "globals()['c']", "c = 2"),
    ("c = 1", "eval('c')", "c = 2"),
]


class Case:
    """A kernel whose function records the expression's value each time that it runs."""

    def __init__(self, definition, expression, stack):
        self.seen = []
        self.scope = {"__name__": "case", "seen": self.seen, "stack": stack}
        function = f"""
            def k(out):
                seen.append(repr(({expression})))
                return "__global__ void k(int* out) {{}}"
        """
        self.run(f"{IMPORTS}\n{definition}\n{textwrap.dedent(function)}")
        self.kernel = jk.kernel(self.scope["k"], lang="cuda", grid=1, block=1)
        self.out = np.zeros(1, np.int32)

    def run(self, text):
        exec(text, self.scope)

    def launch(self):
        self.kernel(self.out)


@pytest.fixture(autouse=True)
def empty_cache():
    """All cases have the same source, so they share a cache and compile it once."""


@pytest.fixture
def make_case(monkeypatch, full_builds):
    monkeypatch.setitem(sys.modules, "helper", helper := types.ModuleType("helper"))
    exec(HELPER, vars(helper))
    with contextlib.ExitStack() as stack:
        yield lambda definition, expression: Case(definition, expression, stack)
    for name in ("TILE", "OTHER"):
        os.environ.pop(name, None)


def python_calls_in(function, *args):
    calls = []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        function(*args)
    finally:
        sys.setprofile(None)
    return calls


@pytest.mark.parametrize(("definition", "expression", "change"), NOTICED)
def test_a_change_is_noticed_without_running_python(make_case, definition, expression, change):
    case = make_case(definition, expression)
    case.launch()
    assert python_calls_in(case.kernel, case.out) == []
    case.run(change)
    case.launch()
    case.launch()
    before, after = case.seen
    assert before != after == repr(eval(expression, case.scope))


@pytest.mark.parametrize(("definition", "expression", "change"), IGNORED)
def test_a_change_to_what_was_not_read_is_ignored(make_case, definition, expression, change):
    case = make_case(definition, expression)
    case.launch()
    case.run(change)
    assert python_calls_in(case.kernel, case.out) == []


@pytest.mark.parametrize(("definition", "expression", "change"), UNGUARDABLE)
def test_what_guards_cannot_cover_is_read_at_every_launch(
    make_case, definition, expression, change
):
    case = make_case(definition, expression)
    case.launch()
    case.run(change)
    case.launch()
    assert case.seen[0] != case.seen[-1] == repr(eval(expression, case.scope))


def test_the_launch_follows_the_new_source():
    config = {"tile": {"size": 2}}

    @jk.kernel(lang="cuda", grid=1, block=1)
    def k(out):
        return f"__global__ void k(int* out) {{ *out = {config['tile']['size']}; }}"

    out = np.zeros(1, np.int32)
    for size in (2, 7, 2):
        config["tile"]["size"] = size
        k(out)
        assert out[0] == size


def test_a_function_is_run_again_in_place_of_guards_that_cannot_be_made():
    captures, answers = Captures(), [True, False]
    captures.follow(lambda: globals(), is_current=lambda: answers.pop(0))
    (guard,) = captures.guards
    assert [guard.holder() == guard.expected for _ in range(2)] == [True, False]


def test_lookups_give_the_value_or_missing():
    class Owner:
        size = property(lambda self: [4])

    captures = Captures()
    assert captures.entry({"a": 1}, "a") == 1
    assert captures.attribute(Owner(), "size") == [4]
    assert captures.entry({}, "a") is captures.attribute(Owner, "other") is MISSING
    assert captures.variable(lambda: 0, "no_such_name") is MISSING
    assert [guard.expected for guard in captures.guards].count(MISSING) == 3


def test_an_interrupt_in_a_guard_reaches_the_caller(make_case):
    definition = "class C:\n  def __getattr__(self, name): return fetch()\nc = C(); fetch = int"
    case = make_case(definition, "c.v")
    case.launch()
    case.run("def fetch(): raise KeyboardInterrupt")
    with pytest.raises(KeyboardInterrupt):
        case.launch()
    assert len(case.seen) == 1
