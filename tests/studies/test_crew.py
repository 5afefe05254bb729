"""Tasks are shared with another process, and none is lost if that one dies."""

import pytest
from countdown import Countdown

from mfcp_compiler.studies import crew


@pytest.mark.parametrize("dies", [False, True])
def test_each_task_is_done_once(dies, tmp_path, monkeypatch):
    monkeypatch.setattr(crew, "_STARTING", 1e-12)
    monkeypatch.setattr(crew.loky, "cpu_count", lambda: 2)
    done = []

    def take(result):
        done.append(result)
        return 31 - len(done)

    crew.Crew(Countdown(tmp_path / "mark", dies), iter([1]), take).run()
    tasks, processes = zip(*done, strict=True)
    assert sorted(tasks) == list(range(1, 32))
    assert (tmp_path / "mark").exists() and len(set(processes)) == 2 - dies
