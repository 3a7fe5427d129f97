"""Model Library Format archives."""

import gzip
import io
import struct
import tarfile

import numpy as np
import pytest

import relaylite
from relaylite.errors import Notice
from relaylite.formats import archives
from relaylite.formats.records import encode_params
from tests.cli.harness import call, succeed
from tests.support import assert_same, function_of, normal

X, W = normal(1, 3), normal(2, 3)
TEXT = function_of("nn.dense(%x, %w)", x=X, w=W).encode()
MEMBERS = {
    "metadata.json": b'{"version": 7, "model_name": "net"}',
    "src/net.relay": TEXT,
    "parameters/net.params": encode_params({"w": W}),
    "codegen/host/src/lib0.c": b"int x;",
}


def tar(members, prefix="./"):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            if content is not None:
                (info := tarfile.TarInfo(prefix + name)).size = len(content)
                archive.addfile(info, io.BytesIO(content))
    return data.getvalue()


def stored(folder, data):
    (folder / "model.tar").write_bytes(data)
    return folder / "model.tar"


@pytest.mark.parametrize(
    "data",
    [
        tar(MEMBERS),
        gzip.compress(tar(MEMBERS, "")),
        tar(MEMBERS | {"src/._net.relay": b"\0\5"}, "repacked/"),
        tar(MEMBERS | {"src/net.relay": None, "src/relay.txt": TEXT}),
        tar(MEMBERS | {"../../escape": b"!"}),
    ],
    ids=["plain", "gzip", "repacked", "old", "odd-name"],
)
def test_text_and_parameters(data, tmp_path):
    file = stored(tmp_path, data)
    assert_same(relaylite.compile(relaylite.load(file), opt_level=0)(X), X @ W.T, 1e-6)
    succeed("stats", file)
    assert list(tmp_path.iterdir()) == [file]


def test_parameters_that_the_build_has_renamed_are_not_guessed_at(tmp_path):
    file = stored(tmp_path, tar(MEMBERS | {"parameters/net.params": encode_params({"p0": W * 2})}))
    with pytest.warns(Notice, match="does not name 1 tensor in it, such as 'p0'"):
        module = relaylite.load(file)
    assert_same(relaylite.compile(module, opt_level=0)(X, W), X @ W.T, 1e-6)
    assert_same(relaylite.load_params(file)["p0"], W * 2)


def test_several_models(tmp_path):
    file = stored(tmp_path, tar(MEMBERS | {"src/abs.relay": b"fn (%x: int8) { abs(%x) }"}))
    assert "holds the models abs, net" in call("check", file).err
    assert "nn.dense" in str(relaylite.load(file, module="net"))
    assert "abs" in str(relaylite.load(file, module=1))
    assert "did you mean net" in call("check", file, "--module", "nett").err
    assert "net" in succeed("check", file, "--list-modules").out


def _claiming(data, size):
    return data[:-4] + struct.pack("<I", size)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (tar(MEMBERS)[:2200], "cannot read"),
        (tar(MEMBERS)[:2048], "cut short"),
        (tar(MEMBERS).replace(b"parameters/", b"parameterz/"), "damaged"),
        (gzip.compress(tar(MEMBERS))[:-30], "cannot read"),
        (gzip.compress(tar(MEMBERS))[:-8] + bytes(4) + struct.pack("<I", 10240), "CRC"),
        (_claiming(gzip.compress(tar(MEMBERS)), 2**31), "would unpack to more than"),
        (gzip.compress(TEXT), "holds no tar archive"),
        (tar(MEMBERS | {"metadata.json": None}), "has no metadata.json"),
        (tar(MEMBERS | {"metadata.json": b"{"}), "metadata.json is damaged"),
        (tar(MEMBERS | {"src/net.relay": None}), "has no Relay text"),
        (tar(MEMBERS | {"src/net.relay": TEXT[:-1]}), r"model.tar/src/net.relay:2:"),
        (tar(MEMBERS | {"parameters/net.params": encode_params({"w": W})[:-1]}), "more bytes"),
        (tar(MEMBERS | {"parameters/net.params": encode_params({"w": np.int8([1])})}), "%w"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage(data, message, tmp_path):
    with pytest.raises(relaylite.Error, match=message):
        relaylite.load(stored(tmp_path, data))


def test_limits_hold_whatever_the_file_states(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_FILE_BYTES", 5_000)
    with pytest.raises(relaylite.Error, match="more than 5,000 bytes"):
        relaylite.load(stored(tmp_path, gzip.compress(tar(MEMBERS)) + gzip.compress(b"")))
    monkeypatch.setattr(archives, "MAX_ARCHIVE_MEMBERS", 3)
    with pytest.raises(relaylite.Error, match="more than 3 members"):
        relaylite.load(stored(tmp_path, tar(MEMBERS)))
