"""What the two corpora share: each kernel has a planted bug, and is its own twin with BUG off."""

import re
from pathlib import Path

import pytest

import jitkit as jk


def caught(launch, *phrases):
    """Checks the report, whose lines must be marked `here` and, for a second one, `there`."""
    with jk.sanitize():
        launch(False)
        with pytest.raises(jk.SanitizerError) as raised:
            launch(True)
    message = str(raised.value)
    for phrase in phrases:
        assert re.search(phrase, message), message
    assert re.search(r"in (block \(.*\), thread|program) \(\d+, \d+, \d+\)", message), message
    places = re.findall(r"(/\S+\.py):(\d+)", message)
    lines = [Path(file).read_text().splitlines()[int(number) - 1] for file, number in places]
    marks = [re.search(r"(?://|#) (t?here)$|$", line)[1] for line in lines]
    assert marks in (["here"], ["here", "here"], ["here", "there"], ["there", "here"]), message
    return message
