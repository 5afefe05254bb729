"""A worker for another process: each task emits its number, and begets two smaller ones."""

import os
import time


class Countdown:
    def __init__(self, mark, dies):
        self.home, self.mark, self.dies = os.getpid(), mark, dies

    def warm_up(self):
        pass

    def __call__(self, task, emit):
        if os.getpid() != self.home:
            self.mark.touch()
            if self.dies:
                os._exit(1)
        for _ in range(6000 * (task >= 8)):  # until the other process has a task
            if self.mark.exists():
                break
            time.sleep(0.01)
        emit((task, os.getpid()))
        return [2 * task, 2 * task + 1] if task < 16 else []
