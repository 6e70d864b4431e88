"""The parser on awkward C++."""

import pytest

from jitkit import CompileError
from jitkit.languages.cuda.syntax import parameters
from jitkit.languages.cuda.syntax.declarations import in_namespaces, reachable
from jitkit.languages.cuda.syntax.parser import parse
from jitkit.languages.cuda.syntax.tokens import Edit, Span, Tokens

DECLARATIONS = [
    ("int a = 1, *b, c[2] = {1, 2}, d{3};", "VARIABLE", "a b c d"),
    ("dim3 block(16, 16);", "VARIABLE", "block"),
    ('const char* s = R"x(}{ )" ;)x";', "VARIABLE", "s"),
    ("char c = '}', q = '\\'';", "VARIABLE", "c q"),
    ("int big = 1'000'000;", "VARIABLE", "big"),
    ("auto f = [](int a, int b) { return a < b; };", "VARIABLE", "f"),
    ("std::map<int, std::pair<int, int>> table = make<1, 2>();", "VARIABLE", "table"),
    ("float (*pointer)(float, int) = nullptr;", "VARIABLE", "pointer"),
    ("template <class T> constexpr bool wide = sizeof(T) > 2;", "VARIABLE", "wide"),
    ("typedef void (*Callback)(int);", "ALIAS", "Callback"),
    ("typedef unsigned long long u64;", "ALIAS", "u64"),
    ("template <class T> using Pair = std::pair<T, T>;", "ALIAS", "Pair"),
    ("namespace cg = cooperative_groups;", "ALIAS", "cg"),
    ("using std::min, std::max;", "USING", "min max"),
    ("using namespace std;", "USING", ""),
    ('static_assert(1 < 2, "a;b");', "ASSERTION", ""),
    ("typedef struct { int a; } Plain, *Pointer;", "CLASS", "Plain Pointer"),
    ("struct alignas(16) A final : B<(1 > 2), C{}> { int x; } one;", "CLASS", "A one"),
    ("template <> struct Traits<float> { int x; };", "CLASS", "Traits"),
    ("struct Later;", "CLASS", "Later"),
    ("enum Mode : int { A = 1 << 2, B };", "ENUM", "Mode A B"),
    ("enum class Scoped { A, B };", "ENUM", "Scoped"),
    ("struct A* make(int);", "FUNCTION", "make"),
    ("A::A(int x) try : a{x}, b(x), C<int>{} { } catch (...) { }", "FUNCTION", "A"),
    ("A::~A() {}", "FUNCTION", "A"),
    ("bool operator<(A a, A b) { return true; }", "FUNCTION", "operator"),
    ("int A::operator()(int) const noexcept(true) { return 1; }", "FUNCTION", "operator"),
    ("auto f() -> std::array<int, 2> { return {}; }", "FUNCTION", "f"),
    ("template <int N, bool B = N<4> void f() {}", "FUNCTION", "f"),
    ("template <int N> std::enable_if_t<N<4, void> f() {}", "FUNCTION", "f"),
    ("template <class T = A<B<C<int>>>> void f() {}", "FUNCTION", "f"),
    ("template void f<int>(int);", "FUNCTION", "f"),
    ('extern "C" [[nodiscard]] decltype(1 + 2) f(void) { return 3; }', "FUNCTION", "f"),
    ("void __attribute__((global)) __launch_bounds__(32) k(int) {}", "FUNCTION", "k"),
]


@pytest.mark.parametrize(("text", "kind", "names"), DECLARATIONS)
def test_a_declaration_ends_where_it_should_and_has_its_names(text, kind, names):
    first, second = parse(Tokens(f"{text}\nint next;"))
    assert (first.kind.name, first.names, second.names) == (kind, names.split(), ["next"])


def test_scopes_and_qualifiers():
    text = """namespace a::b { namespace { extern "C" { static __global__ void k() {} } }
    class F { public: __attribute__((host, device)) F() : x(1) {} private: int x : 3; }; }"""
    kernel, functor = in_namespaces(parse(Tokens(text)))
    assert (kernel.scope, kernel.qualifiers) == (("a", "b", ""), {"static", "global"})
    members = [(each.names, each.qualifiers) for each in functor.members]
    assert members == [(["F"], {"host", "device"}), (["x"], set())]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("const float* __restrict__ x, unsigned int, T", "x"),
        ("const std::pair<int, int> p = {1, 2}, float (*rows)[4], int a[]", "p rows a"),
        ("typename T::type* x, struct A a, const __grid_constant__ ::ns::Map m", "x a m"),
        ("class T, typename, typename... Rest, int N = 1, bool B = N < 2", "T Rest N B"),
        ("template <class, int> class C, typename A::size N, float (*)(int)", "C N"),
    ],
)
def test_parameter_names(text, named):
    tokens = Tokens(text)
    found = parameters.read(tokens, Span(0, tokens.count))
    assert [each.name for each in found if each.name] == named.split()


def test_edits_keep_every_line_in_place_and_libraries_are_not_read():
    text = '# 1 "lib.h"\n}}}\n# 7 "a.cu"\nvoid f() {\n#pragma unroll\n# 20 "a.cu"\n}\nint x;\n'
    tokens = Tokens(text, lambda file: file == "lib.h")
    function, variable = parse(tokens)
    assert tokens.place(variable.span.start) == ("a.cu", 21)
    edited = Tokens(tokens.edited([Edit(function.body, ";")]), lambda file: file == "lib.h")
    assert edited.place(parse(edited)[1].span.start) == ("a.cu", 21)
    assert not edited.directives


def test_what_is_reached():
    tokens = Tokens("int n; int f() { return n; } struct A { int m = f(); }; int other; A g();")
    reached = reachable(parse(tokens), ["g"], lambda each: tokens.names(each.span))
    assert sorted(name for each in reached for name in each.names) == ["A", "f", "g", "n"]


def test_an_unclosed_bracket_is_reported_at_its_line():
    with pytest.raises(CompileError, match=r"a\.cu:4: error: this '\{' is never closed"):
        Tokens('# 3 "a.cu"\nint x;\nvoid f() {\n')
