"""What a kernel prints, how it fails, and what the CPU device refuses."""

import inspect

import pytest
from cpu_cuda.support import ints, run

import jitkit as jk


def place_of(text, function):
    lines, first = inspect.getsourcelines(function)
    return f"{__file__}:{first + next(i for i, line in enumerate(lines) if text in line)}"


def test_printf(capfd):
    source = r"""__global__ void k() {
        int t = threadIdx.x;
        if (t % 20 != 1) return;
        printf("%d %s %5.2f %lx %c|%*d|%%\n", -t, "a", t / 4.f, 1l << t, 'z', 3, t);
    }"""
    run(source, block=50, both_builds=False)
    lines = [f"{-t} a {t / 4:5.2f} {1 << t:x} z|{t:3}|%" for t in (1, 21, 41)]
    assert capfd.readouterr().out.splitlines() == lines


def test_a_failed_assertion_names_its_line_and_thread_and_the_next_launch_works():
    @jk.kernel(lang="cuda", grid=(3, 2), block=(8, 6))
    def checked(out, bad):
        return """
        __device__ __noinline__ int check(int i, int bad) {
            assert(i != bad && "100%s");
            return i;
        }
        __global__ void checked(int* out, int bad) {
            int i = (blockIdx.y * 3 + blockIdx.x) * 48 + threadIdx.y * 8 + threadIdx.x;
            out[i] = check(i, bad);
            __syncthreads();
            if (i == -bad) __trap();
        }"""

    out = ints(288)
    with pytest.raises(jk.LaunchError) as failure:
        checked(out, 5 * 48 + 37)
    message = str(failure.value)
    assert f'{place_of("assert(", checked.__wrapped__)}: assertion `i != bad && "100%s"`' in message
    assert "block (2, 1, 0), thread (5, 4, 0)" in message
    with pytest.raises(jk.LaunchError, match=r"trapped in block \(1, 0, 0\), thread \(2, 0, 0\)"):
        checked(out, -50)
    checked(out, 1000)
    assert out.tolist() == list(range(288))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('if (t < 32) asm("bar.sync 1;"); else asm("bar.sync 2;");', "line 4 .* deadlock"),
        ("*out = waits(*out + 1);", "line 3 .* stack overflowed"),
        ("*out = down(*out + 1);", "stack overflowed"),
    ],
)
def test_a_kernel_that_could_never_finish_fails(body, message):
    source = f"""
    __device__ int down(int n) {{ return n ? down(n + 1) / 3 + down(n + 2) : 7; }}
    __device__ int waits(int n) {{ __syncwarp(); return n ? waits(n + 1) / 3 + waits(n + 2) : 7; }}
    __global__ void k(int* out) {{ int t = threadIdx.x; {body} }}"""
    with pytest.raises((jk.LaunchError, jk.SanitizerError), match=message):
        run(source, ints(1), block=64)


def test_an_oversized_cooperative_grid_is_refused():
    with pytest.raises(jk.LaunchError, match="5000 blocks"):
        run("__global__ void k() {}", grid=5000, cooperative=True)


def test_a_texture_is_refused_at_the_users_line():
    @jk.kernel(lang="cuda", grid=1, block=32)
    def sample(out, texture):
        return """
        __global__ void sample(int* out, unsigned long long texture) {
            *out = tex2D<int>(texture, 0.5f, 0.5f);
        }"""

    with pytest.raises(jk.UnsupportedError, match=r"tex\.2d") as failure:
        sample(ints(1), 0)
    assert place_of("tex2D", sample.__wrapped__) in str(failure.value)


@pytest.mark.parametrize(
    ("ptx", "reason"),
    [
        ("istypep.texref %0, %0;", "no such instruction"),
        ("ld.shared::cluster.u32 %0, [%0];", "needs sm_90"),
        ("add.f32.rs %0, %0, %0;", "modifier .rs"),
        ("add.e4m3 %0, %0, %0;", "these types"),
        ("mov.u32 %0, %%pm0;", "no %pm0"),
        ("vadd4.u32.u32.u32 %0, %0.b0123, %0, %0;", r"\.b0123"),
        ("mul.lo.u32 %0, %0;", "operands"),
    ],
)
def test_unknown_ptx_is_refused(ptx, reason):
    with pytest.raises(jk.UnsupportedError, match=reason):
        run(f'__global__ void k(int* out) {{ asm("{ptx}" : "+r"(*out)); }}', ints(1))
