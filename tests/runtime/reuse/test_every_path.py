"""Every place to keep a value, with every kind of value and every way to take it out."""

import sys
import types

import pytest

from kortecx.runtime.extending import code_parts

HEAD = "import collections, contextvars, dataclasses, functools, operator, types\n"

# Each has `held` somewhere, and an expression that gives it back.
PLACES = [
    ("a = HELD", "a"),
    ("a = {'k': HELD}", "a['k']"),
    ("a = {'k': HELD}", "a.get('k')"),
    ("a = {'k': HELD}", "a.get('no', a['k'])"),
    ("a = {'k': HELD, 'kk': 0}", "a['kk'[:1]]"),
    ("a = {'kk': HELD, 'k': 0}", "a.get('k' * len('xx'))"),
    ("a = {'k': 0, 'j': HELD}", "a['k' if not a else 'j']"),
    ("a = {'k': 0}; b = {'k': HELD}", "(a if not a else b)['k']"),
    ("a = {'k': HELD}; b = {'k': 0}", "(a or b)['k']"),
    ("a = [0, HELD]", "a[1]"),
    ("a = [0, HELD]", "a[1:][0]"),
    ("a = {'k': HELD}", "{**a}['k']"),
    ("a = {'k': HELD}", "(lambda k: k)(**a)"),
    ("a = {'k': HELD}", "[a[k] for k in 'k'][0]"),
    ("a = {'k': HELD}", "(b := a)['k']"),
    ("a = collections.ChainMap({}, {'k': HELD})", "a['k']"),
    ("a = types.MappingProxyType({'k': HELD})", "a['k']"),
    ("a = types.SimpleNamespace(k=HELD)", "a.k"),
    ("a = types.SimpleNamespace(k=HELD)", "operator.attrgetter('k')(a)"),
    ("a = collections.namedtuple('A', 'j k')(0, HELD)", "a.k"),
    ("a = contextvars.ContextVar('a', default=HELD)", "a.get()"),
    ("class A: k = HELD", "A.k"),
    ("class A: k = HELD", "A().k"),
    ("class A: k = HELD\nclass B(A): pass\na = B()", "a.k"),
    ("class A: __slots__ = 'k',\na = A(); a.k = HELD", "a.k"),
    ("class A:\n k = HELD\n @classmethod\n def m(c): return c.k", "A.m()"),
    ("class A:\n def m(s): return type(s).k\n k = HELD\na = A()", "a.m()"),
    ("class A:\n def m(s):\n  t = s\n  return t.k\na = A(); a.k = HELD", "a.m()"),
    ("class A:\n def m(s): return s.k\na = A(); a.k = HELD", "A.m(a)"),
    ("class A:\n def m(s): return s.k\na = A(); a.k = HELD; m = a.m", "m()"),
    ("class A:\n def m(s): return s\na = A(); a.k = HELD", "a.m().k"),
    ("class A:\n p = property(lambda s: s.k)\na = A(); a.k = HELD", "a.p"),
    ("class A:\n def __getitem__(s, _): return s.k\na = A(); a.k = HELD", "a['j']"),
    ("class A:\n def add(s): return s.k\na = A(); a.k = HELD", "a.add()"),
    ("class A(dict):\n def update(s): return s['k']\na = A(k=HELD)", "a.update()"),
    ("def f(k=HELD): return k", "f()"),
    ("def f(): return f.k\nf.k = HELD", "f()"),
    ("f = (lambda k: lambda: k)(HELD)", "f()"),
    ("f = functools.partial(lambda k: k, HELD)", "f()"),
    ("a = HELD\ndef f():\n class A: k = a\n return A.k", "f()"),
    ("a = HELD\ndef f(): yield a", "next(f())"),
    ("a = {'k': HELD}\ndef f():\n match a:\n  case {'k': k}: return k", "f()"),
    ("a = {'k': HELD}; b = {}\ndef f():\n b['j'] = a['k']\n return b.pop('j')", "f()"),
    ("a = {'k': HELD}\ndef f():\n b = a['k'] = a['k']\n return b", "f()"),
]
VALUES = [
    ("'a'", "'b'"),
    ("1", "True"),
    ("0.0", "-0.0"),
    ("None", "False"),
    ("[]", "[0]"),
    ("['a']", "('a',)"),
    ("list(range(99))", "[*range(98), 0]"),
    ("{'a': [{1}]}", "{'a': [{2}]}"),
    ("bytearray(1)", "bytearray(2)"),
    ("collections.deque([1])", "collections.deque([2])"),
    ("collections.deque([], 1)", "collections.deque([], 2)"),
    ("ValueError('a')", "ValueError('b')"),
    ("types.SimpleNamespace(a=1)", "types.SimpleNamespace(a=2)"),
    ("int", "float"),
    ("slice(1)", "slice(2)"),
    ("operator.itemgetter(1)", "operator.itemgetter(2)"),
]


def loaded(monkeypatch, place, value):
    module = types.ModuleType("places")
    monkeypatch.setitem(sys.modules, "places", module)
    setup, expression = place
    exec(f"{HEAD}{setup.replace('HELD', value)}\ndef work(): return {expression}", vars(module))
    return code_parts(module.work), repr(module.work())


@pytest.mark.parametrize("place", PLACES, ids=lambda place: place[1])
def test_the_parts_differ_exactly_when_the_value_does(monkeypatch, place):
    for pair in VALUES:
        first, again, other = (loaded(monkeypatch, place, pair[n]) for n in (0, 0, 1))
        assert first == again, pair
        assert first[1] != other[1], pair
        assert first[0] != other[0], pair


def test_which_of_two_objects_a_name_stands_for_counts(monkeypatch):
    setup = "class A:\n def m(s): return s.k\na = A(); a.k = 1; b = A(); b.k = 2; c = HELD"
    first, second = (loaded(monkeypatch, (setup, "a.m(), b.m(), c.m()"), name) for name in "ab")
    assert first[0] != second[0]
