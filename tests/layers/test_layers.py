"""scripts/check_layers.py, on this tree and on ones that break its rules."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[2] / "scripts/check_layers.py"
HEADERS = [
    "include/ringlane/queue.hpp",
    "include/ringlane/stream.hpp",
    "src/backends/cpu/block.hpp",
    "src/compile/cache.hpp",
    "src/compile/image.hpp",
    "src/runtime/engine.hpp",
]
# A file, what it may include, and what it may not.
CASES = [
    ("include/ringlane/task.hpp", "<ringlane/queue.hpp>", '"runtime/engine.hpp"'),
    ("src/runtime/up.cpp", '"engine.hpp"', '"backends/cpu/block.hpp"'),
    ("src/runtime/client.cpp", "<ringlane/queue.hpp>", "<ringlane/stream.hpp>"),
    ("src/runtime/vendor.cpp", "<vector>", "<cuda.h>"),
    ("src/runtime/exception.cpp", '"compile/image.hpp"', '"compile/cache.hpp"'),
    ("src/backends/cuda/beside.cu", "<cuda.h>", '"backends/cpu/block.hpp"'),
    ("libs/stream/relative.cpp", "<ringlane/stream.hpp>", '"../../src/runtime/engine.hpp"'),
    ("libs/mpi/under.cpp", "<mpi.h>", "<runtime/engine.hpp>"),
    ("tools/cli/optional.cpp", "<ringlane/stream.hpp>", "<mpi.h>"),
]


def check(*arguments):
    done = subprocess.run([sys.executable, SCRIPT, *arguments], capture_output=True, text=True)
    return done.returncode, done.stderr.splitlines()


class Layers(unittest.TestCase):
    maxDiff = None

    def check_tree(self, files):
        root = Path(self.enterContext(tempfile.TemporaryDirectory()))
        for path, text in (dict.fromkeys(HEADERS, "") | files).items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_text(text)
        status, lines = check(root)
        self.assertEqual(status, 1)
        return [line.partition(": ")[0] for line in lines]

    def test_includes_point_only_down(self):
        self.assertEqual(check(), (0, []))

    def test_each_violation_is_reported_with_its_line(self):
        files = {path: f"#include {good}\n# include {bad}\n" for path, good, bad in CASES}
        self.assertCountEqual(self.check_tree(files), [f"{path}:2" for path in files])

    def test_a_new_folder_needs_a_layer(self):
        path = "src/novel/novel.cpp"
        self.assertEqual(self.check_tree({path: "#include <vector>\n"}), [path])


if __name__ == "__main__":
    unittest.main()
