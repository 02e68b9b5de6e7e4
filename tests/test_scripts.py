"""What only a separate process shows: the examples, the docs' code, the cache on disk, and Ctrl-C."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def run(*arguments, folder, **environment):
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, cwd=folder, env=os.environ | environment, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


@pytest.mark.parametrize(
    ("name", "printed"),
    [("soybean", ": converged"), ("variance_study", "variance_x_time"), ("filter_diagnostics", "TOO LARGE")],
)
def test_examples(tmp_path, name, printed):
    assert printed in run(ROOT / "examples" / f"{name}.py", folder=tmp_path)


def test_the_readmes_example(tmp_path):
    code = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[1]
    assert ": converged" in run("-c", code, folder=tmp_path)


SCRIPT = """
import numpy as np, pandas as pd, sdepf as sde
from numba.core import event
model = sde.Model(["X"], drift=lambda x, p, t: {{"X": {rate}}}, diffusion=lambda x, p, t: {{"X": 1}},
                  observe=lambda x, p, t: sde.Normal(x.X, 1))
data = sde.read_data(pd.DataFrame({{"ID": 1, "TIME": [1.0], "DV": [0.0]}}))
"""


def test_a_second_run_compiles_nothing_and_an_edited_model_gets_its_own_answer(tmp_path):
    def value_and_compilations(rate, cache=tmp_path / "cache"):
        (tmp_path / "script.py").write_text(
            SCRIPT.format(rate=rate) + "with event.install_recorder('numba:compile') as seen:\n"
            "    print(round(sde.Likelihood(model, data, sde.inner.Guided(1, 0.5)).marginal().value, 4), "
            "len(seen.buffer))\n"
        )
        value, compilations = run("script.py", folder=tmp_path, SDEPF_CACHE_DIR=str(cache)).split()
        return float(value), int(compilations) > 0

    # log N(0; rate, 2)
    assert value_and_compilations(2) == (-2.2655, True)
    assert value_and_compilations(2) == (-2.2655, False)
    assert value_and_compilations(4) == (-5.2655, True)
    assert value_and_compilations(4, cache=tmp_path / "script.py" / "unwritable") == (-5.2655, True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_work_that_would_take_hours(threads):
    code = SCRIPT.format(rate=0) + (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "sde.Likelihood(model, data, sde.inner.Bootstrap(8, 0.1)).marginal(); print('ready', flush=True)\n"
        f"try: sde.Likelihood(model, data, sde.inner.Bootstrap(2**18, 1e-6), threads={threads}).marginal()\n"
        "except KeyboardInterrupt: print('stopped')\n"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[0] == "stopped\n"
        finally:
            process.kill()
