"""Install the committed tree outside the checkout, from a wheel and from a git URL, with and without CUDA, and train.

Needs only the standard library, git and a package index.
"""

import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TRAIN = """
import time
started = time.perf_counter()
import kernelflow as kf
seconds = time.perf_counter() - started
import numpy as np
from kernelflow.keras import Input, Sequential, layers, mixed_precision

mixed_precision.set_global_policy("mixed_bfloat16")
x = np.random.default_rng(0).integers(0, 20, (256, 4))
model = Sequential([Input((4,), dtype="int32"), layers.Embedding(20, 8), layers.Flatten(), layers.Dense(2, "softmax")])
model.compile(kf.keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy", metrics=["accuracy"])
accuracy = model.fit(x, x[:, 0] % 2, epochs=5, verbose=0).history["accuracy"][-1]
assert accuracy > 0.95 and "site-packages" in kf.__file__, (accuracy, kf.__file__)
print(f"trained on {model.weights[0].device[-5:]} with NumPy {np.__version__}; the import took {seconds:.2f} s")
"""


def run(*command, cwd, **variables):
    subprocess.run(command, cwd=cwd, env=os.environ | variables, check=True)


def main(work):
    run("git", "clone", "--quiet", ROOT, "clone", cwd=work)
    run(sys.executable, "-m", "venv", "builder", cwd=work)
    run(work / "builder/bin/pip", "wheel", "--quiet", "--no-deps", "./clone", cwd=work)
    sources = {"wheel": next(work.glob("*.whl")).as_uri(), "git": f"git+file://localhost{ROOT}"}
    for (source, url), extra in itertools.product(sources.items(), ["", "[cuda13]"]):
        print(f"{source}{extra}: ", end="", flush=True)
        programs = work / source / "bin"
        run(sys.executable, "-m", "venv", source, cwd=work)  # the second round adds the extra to the first's
        oldest_cuda = ["cuda-toolkit==13.0.*"] if extra and source == "git" else []  # the tests use the newest
        run(programs / "pip", "install", "--quiet", f"kernelflow{extra} @ {url}", *oldest_cuda, cwd=work)
        gpu = {"KERNELFLOW_SIMULATE": "sm_90"} if extra else {"KERNELFLOW_SIMULATE": "", "CUDA_VISIBLE_DEVICES": ""}
        run(programs / "python", "-c", TRAIN, cwd=work, KERNELFLOW_CACHE=str(work / source / "cache"), **gpu)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
