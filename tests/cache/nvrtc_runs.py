"""Records how NVRTC is run."""

from jitkit.languages.cuda import nvrtc
from jitkit.languages.cuda.precompiling import images


def record(set_attribute=setattr):
    """A list that gets "compile", "preprocess", "create" or "use" for each run from now on."""
    runs, here, in_worker = [], nvrtc._compile, images._in_worker

    def counted_here(source, flags, *rest):
        is_preprocessing = any(flag.startswith("-Xcudafe=--output") for flag in flags)
        runs.append("preprocess" if is_preprocessing else "compile")
        return here(source, flags, *rest)

    def counted_in_worker(*arguments):
        runs.append(arguments[-2].removeprefix("--").partition("-")[0])
        return in_worker(*arguments)

    set_attribute(nvrtc, "_compile", counted_here)
    set_attribute(images, "_in_worker", counted_in_worker)
    return runs


def compiles(runs):
    """Takes the runs so far out of the list, and returns those that were not only preprocessing."""
    found = [each for each in runs if each != "preprocess"]
    runs.clear()
    return found
