"""The run folder alone: whatever happens to a writer, a reader gets a whole run or a reason."""

import errno
import json
import os

import numpy as np
import pytest

from mfcp_compiler import ProblemError
from mfcp_compiler.runs import folder as disk
from mfcp_compiler.runs.folder import claimed, read_run, write_run


def write(folder, number):
    write_run(folder, {"number": number}, {"weights": {"w": np.full(3, number)}})


def read(folder):
    record, archives = read_run(folder)
    assert archives["weights"]["w"].tolist() == [record["number"]] * 3
    return record["number"]


def test_a_write_leaves_only_the_new_run_and_the_users_files(tmp_path):
    (tmp_path / "weights-mine.npz").write_text("mine")
    (tmp_path / "weights-0123456789ab.npz.part").write_text("left by a killed writer")
    write(tmp_path, 1)
    write(tmp_path, 2)
    assert read(tmp_path) == 2
    assert len(list(tmp_path.iterdir())) == 3
    assert (tmp_path / "weights-mine.npz").read_text() == "mine"


@pytest.mark.parametrize("writes_that_fit", [0, 1])
def test_a_full_disk_loses_no_earlier_checkpoint(tmp_path, monkeypatch, writes_that_fit):
    write(tmp_path, 1)
    room = iter(range(writes_that_fit))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(ProblemError, match=r"No space left.*last checkpoint there is whole"):
        write(tmp_path, 2)
    assert read(tmp_path) == 1
    assert not list(tmp_path.glob("*.part"))


def test_the_run_is_whole_between_any_two_writes(tmp_path, monkeypatch):
    write(tmp_path, 1)
    seen, replace = [], disk._replace

    def watched(path, data):
        seen.append(read(tmp_path))
        replace(path, data)
        seen.append(read(tmp_path))

    monkeypatch.setattr(disk, "_replace", watched)
    write(tmp_path, 2)
    assert seen == [1, 1, 1, 2]


def test_a_reader_follows_a_writer_that_overtakes_it(tmp_path, monkeypatch):
    write(tmp_path, 1)

    def overtaken(path, checksum):
        monkeypatch.undo()
        write(tmp_path, 2)
        return disk._read_archive(path, checksum)

    monkeypatch.setattr(disk, "_read_archive", overtaken)
    assert read(tmp_path) == 2


@pytest.mark.parametrize("pattern", ["run.json", "weights-*"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: b"",
        lambda data: b"[]",
        lambda data: data.replace(b"7", b"8").replace(b"\x07", b"\x08"),
    ],
    ids=["truncated", "emptied", "replaced", "changed"],
)
def test_damage_is_named(tmp_path, pattern, damage):
    write(tmp_path, 7)
    (path,) = tmp_path.glob(pattern)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ProblemError, match=f"is damaged: {path.name}"):
        read_run(tmp_path)


def test_a_missing_archive_is_named(tmp_path):
    write(tmp_path, 1)
    (path,) = tmp_path.glob("weights-*")
    path.unlink()
    with pytest.raises(ProblemError, match=f"{path.name} is missing"):
        read_run(tmp_path)


def test_a_newer_format_says_to_upgrade(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format": disk.FORMAT + 1}))
    with pytest.raises(ProblemError, match=r"newer.*Upgrade"):
        read_run(tmp_path)


def test_changed_line_endings_are_no_damage(tmp_path):
    write(tmp_path, 1)
    manifest = tmp_path / "run.json"
    manifest.write_bytes(manifest.read_bytes().replace(b"\n", b"\r\n"))
    assert read(tmp_path) == 1


def test_a_pickle_is_never_opened(tmp_path, monkeypatch):
    savez = np.savez
    monkeypatch.setattr(np, "savez", lambda file, **_: savez(file, w=np.array([{}])))
    write(tmp_path, 1)
    with pytest.raises(ProblemError, match="more than plain arrays"):
        read_run(tmp_path)


def test_two_writers_cannot_share_a_folder(tmp_path):
    refused = pytest.raises(ProblemError, match="another process is writing")
    with claimed(tmp_path), refused, claimed(tmp_path, overwrite=True):
        pass
    with claimed(tmp_path):
        write(tmp_path, 1)


def test_a_run_is_not_replaced_unasked(tmp_path):
    write(tmp_path, 1)
    with pytest.raises(ProblemError, match="already holds a run"), claimed(tmp_path):
        pass
    with claimed(tmp_path, overwrite=True):
        write(tmp_path, 2)
    assert read(tmp_path) == 2


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("name", ["notes.txt", "run.json"])
def test_a_users_folder_and_file_are_left_alone(tmp_path, resume, name):
    file = tmp_path / name
    file.write_text("mine")
    for path in (tmp_path, file):
        with pytest.raises(ProblemError), claimed(path, resume=resume):
            read_run(path) if resume and name == "run.json" else write(path, 1)
    assert file.read_text() == "mine"


def test_drawings_do_not_outlive_their_weights_and_the_users_files_do(tmp_path):
    write(tmp_path, 1)
    files = [tmp_path / x for x in ("figures/flow.png", "report/index.html", "figures/mine.png")]
    for path in files:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    write(tmp_path, 1)
    assert all(path.exists() for path in files)
    write(tmp_path, 2)
    assert [path.exists() for path in files] == [False, False, True]


@pytest.mark.filterwarnings("ignore:flock not supported")
@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_run_is_written_on_a_file_system_with_no_locks(tmp_path, monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    with claimed(tmp_path):
        write(tmp_path, 1)
    assert read(tmp_path) == 1
