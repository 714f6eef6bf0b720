import gc
import io
import sys
import time

import numpy as np
import pytest

import baton
from baton import ir
from baton.compiler import driver
from baton.export import compiling


class Screen(io.StringIO):
    is_terminal = True

    def isatty(self):
        return self.is_terminal


@pytest.mark.parametrize(("is_terminal", "is_long"), [(True, True), (True, False), (False, True)])
def test_only_a_long_compile_on_a_terminal_shows_progress(is_terminal, is_long, monkeypatch):
    screen, finish, thresholds = Screen(), driver.finish, gc.get_threshold()
    screen.is_terminal = is_terminal

    def finish_once_shown(*args):
        while is_terminal and is_long and not screen.getvalue():
            time.sleep(0.01)
        return finish(*args)

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(driver, "finish", finish_once_shown)
    monkeypatch.setattr(compiling, "_QUIET_SECONDS", 0 if is_long else 600)
    x = ir.var("x", shape=(3,))
    [result] = baton.compile(ir.IRModule.from_expr(x + x)).run({"x": np.float32([1, 2, 3])}).values()
    assert result.tolist() == [2, 4, 6]
    assert "Compiling" in screen.getvalue() if is_terminal and is_long else not screen.getvalue()
    assert sys.stderr is screen and gc.get_threshold() == thresholds
