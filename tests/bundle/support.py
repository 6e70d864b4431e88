"""What the tests of bundles share."""

import json
import struct
import warnings
import zlib
from pathlib import Path

import pytest
import torch
from bundle import capi

import jitkit as jk

FORMAT_1 = Path(__file__).with_name("format-1.jitkit")

both_runtimes = pytest.mark.parametrize("load", [jk.load, capi.load], ids=["python", "c"])


def export(path, kernels, *targets):
    """Gives what it warned of."""
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        jk.export(path, kernels, targets=[str(each) for each in targets])
    return "\n".join(str(each.message) for each in seen if "jitkit: " in str(each.message))


def meta(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def pin_winners(path, title, rows):
    """Each row is a device's model, a key and a configuration."""
    listed = [{"kernel": title, "device": d, "key": key, "config": c} for d, key, c in rows]
    path.write_text(json.dumps({"format": "jitkit tuning", "version": 1, "winners": listed}))
    jk.tuning.load(path)


def take_apart(path):
    """The index and the data, by the description in docs/bundles.md."""
    content = path.read_bytes()
    (size,) = struct.unpack_from("<Q", content, 24)
    return json.loads(content[32 : 32 + size]), content[32 + size :]


def put_together(path, index, data, version=1):
    text = json.dumps(index).encode()
    rest = struct.pack("<QQ", 32 + len(text) + len(data), len(text)) + text + data
    path.write_bytes(b"\x89JITKIT\n" + struct.pack("<II", version, zlib.crc32(rest)) + rest)
    return path


def description(path, name):
    index, data = take_apart(path)
    offset, size = index["kernels"][name]
    return json.loads(data[offset : offset + size])


def with_description(source, path, name, changed):
    index, data = take_apart(source)
    text = json.dumps(changed).encode()
    index["kernels"][name] = [len(data), len(text)]
    return put_together(path, index, data + text)


def binaries(path, name, target):
    index, data = take_apart(path)
    modules = description(path, name)["modules"]
    spans = [
        each["binary"] for each in modules if index["targets"][each["target"]]["name"] == target
    ]
    return [data[offset : offset + size] for offset, size in spans]
