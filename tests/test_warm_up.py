"""An image is warmed up on one machine, and runs read-only on another."""

import os
import subprocess
import sys
from pathlib import Path

from model_zoo import RECIPES, answers, fit, new_rows
from write_saved_models import SAVED

import weald
from weald.compiling import all_kernels


def test_nothing_is_left_to_compile_after_warming_up():
    sources = Path(weald.__file__).parent.rglob("*.py")
    n_declared = sum(path.read_text(encoding="utf-8").count("@kernel\n") for path in sources)
    weald.warm_up()
    compiled = [kernel.signatures for kernel in all_kernels()]
    assert [len(signatures) for signatures in compiled] == [1] * n_declared
    for name in RECIPES:
        answers(fit(name), new_rows(name))
    assert [kernel.signatures for kernel in all_kernels()] == compiled


SERVE = """
import errno, os, sys
import weald
from weald.compiling import all_kernels

def refuse_writes(event, arguments):
    if event in ("os.mkdir", "os.rename") or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        raise OSError(errno.EROFS, "Read-only file system")

# Permissions would not stop root.
if sys.argv[2] == "read-only":
    sys.addaudithook(refuse_writes)
print(weald.load(sys.argv[1], mmap=True).predict([[3.5, 2], [9, 4]]).tolist())
print("compiled" if any(kernel.stats.cache_misses for kernel in all_kernels()) else "cached")
"""


def test_a_read_only_image_serves_on_any_processor_and_at_once_on_the_one_it_names(tmp_path):
    def serve(mode, **processor):
        command = [sys.executable, "-c", SERVE, SAVED / "version_1" / "extra_trees_regressor.weald", mode]
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)} | processor
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.stderr == ""
        return done.stdout.splitlines()

    predictions, _ = serve("build", NUMBA_CPU_NAME="generic")
    image = sorted(tmp_path.rglob("*"))
    assert serve("read-only") == [predictions, "compiled"]
    assert serve("read-only", NUMBA_CPU_NAME="generic") == [predictions, "cached"]
    assert sorted(tmp_path.rglob("*")) == image
