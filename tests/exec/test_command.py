"""`ringlane exec` with no GPU: the command itself, and programs on the simulated GPU.

RINGLANE_BINARY names the command, and RINGLANE_SIMULATED the program that simulated/ builds.
"""

import json
import os
import signal
import sys
import tempfile
import unittest
from pathlib import Path

from running import run, under_exec

RINGLANE = os.environ["RINGLANE_BINARY"]
SIMULATED = os.environ.get("RINGLANE_SIMULATED")


class ExecTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.report = self.folder / "a report.json"

    def start(self, *program, flags=(), report=None, status=0, **environment):
        ending = run([*under_exec(RINGLANE, flags, report), *program], 200, environment)
        self.assertEqual(ending.status, status, ending.output + ending.errors)
        return ending

    def python(self, source, **options):
        return self.start(sys.executable, "-c", source, **options).output


class Command(ExecTest):
    def test_arguments_reach_the_program_as_they_are(self):
        words = ["--report", "", "a b", "$HOME", "--", "--help", "é"]
        self.assertEqual(self.start("printf", "%s\\n", *words).output.splitlines(), words)

    def test_the_programs_ending_is_the_commands(self):
        ending = self.start("sh", "-c", "echo out; echo error >&2; exit 42", status=42)
        self.assertEqual((ending.output, ending.errors), ("out\n", "error\n"))
        self.start("sh", "-c", "kill -TERM $$", status=-signal.SIGTERM)

    def test_signals_and_descriptors_are_as_alone(self):
        for program in (["grep", "^Sig[BI]", "/proc/self/status"], ["ls", "/proc/self/fd"]):
            self.assertEqual(self.start(*program).output, run(program, 60).output)

    def test_a_program_that_cannot_start(self):
        self.assertIn("no-such-program", self.start("no-such-program", status=127).errors)
        self.start(self.folder, status=126)
        self.assertIn("no program is named", self.start(status=2).errors)

    def test_a_report_that_cannot_be_written_is_refused_first(self):
        ending = self.start("echo", "ran", report=self.folder / "absent" / "r", status=2)
        self.assertIn("cannot write", ending.errors)
        self.assertEqual(ending.output, "")

    def test_other_preloaded_libraries_stay_first(self):
        output = self.start("printenv", "LD_PRELOAD", LD_PRELOAD="libm.so.6").output
        self.assertRegex(output, r"^libm\.so\.6:.*interposer")

    def test_nothing_is_preloaded_on_one_core(self):
        core = str(min(os.sched_getaffinity(0)))
        command = ["taskset", "-c", core, *under_exec(RINGLANE, (), None), "printenv"]
        output = run(command, 60).output
        self.assertIn("PATH=", output)
        self.assertNotIn("interposer", output)

    def test_a_program_without_cuda_is_left_alone(self):
        source = (
            "import ctypes, time; time.time();"
            "print(hasattr(ctypes.CDLL(None), 'cuInit'),"
            "      'libringlane.so' in open('/proc/self/maps').read())"
        )
        output = self.python(source, flags=["--defer-waits"], report=self.report)
        self.assertEqual(output, "False False\n")
        self.assertEqual(json.loads(self.report.read_text()), {})


@unittest.skipUnless(SIMULATED, "the simulated GPU needs the headers of CUDA 13")
class Simulated(ExecTest):
    def case(self, name, *words, **options):
        # A slow clock makes the interpreted kernel short enough to run resident.
        options["RINGLANE_SIMULATOR_SLOWDOWN"] = "2000"
        ending = self.start(SIMULATED, f"--gtest_filter=*.{name}", *words, **options)
        self.assertIn("Running 1 test", ending.output)
        return ending

    def read_report(self):
        return json.loads(self.report.read_text())

    def paths(self):
        return {path["path"] for each in self.read_report()["kernels"] for path in each["paths"]}

    def test_random_calls_keep_cudas_order(self):
        for seed, flags in ((1, []), (101, ["--defer-waits"])):
            with self.subTest(seed=seed):
                word = f"--gtest_random_seed={seed}"
                self.case("RandomCallsKeepCudasOrder", word, flags=flags, report=self.report)
                self.assertEqual(self.paths(), {"driver", "launch", "resident"})

    def test_an_unknown_call_flushes(self):
        self.case("UnknownCallFlushes", report=self.report)
        calls = [row["call"] for row in self.read_report()["interruptions"]]
        self.assertIn("cuMemsetD2D32", calls)

    def test_single_calls(self):
        for name in (
            "EveryWayToFindACallKeepsOrder",
            "NextIsRelativeToTheCaller",
            "BadLaunchFailsAtOnce",
            "UnloadedModuleEndsItsLaunches",
            "EndWhileTheirWorkIsPending",
            "DestroyedContextLeavesNoCode",
            "FullStreamHoldsUpNoOtherThread",
            "StreamsAreIdleAfterAWait",
            "WorksWithNoMemoryLeft",
            "FaultStays",
        ):
            with self.subTest(name):
                self.case(name, MALLOC_PERTURB_="165")

    def test_the_report_counts_every_launch(self):
        self.case("Counts", report=self.report)
        report = self.read_report()
        self.assertEqual((report["version"], report["program"]), (1, SIMULATED))
        (kernel,) = report["kernels"]
        self.assertEqual((kernel["name"], kernel["count"]), ("sum", 1000))
        self.assertEqual(sum(path["count"] for path in kernel["paths"]), 1000)
        self.assertTrue(all(path["reason"] for path in kernel["paths"]))

    def test_each_process_has_its_report(self):
        script = '"$0" --gtest_filter=*.Counts && "$0" --gtest_filter=*.Counts'
        self.start("sh", "-c", script, SIMULATED, report=self.report)
        reports = [json.loads(file.read_text()) for file in self.folder.iterdir()]
        self.assertEqual([report["kernels"][0]["count"] for report in reports], [1000, 1000])

    def test_it_stays_out_of_a_debuggers_way(self):
        for variable in ("CUDA_INJECTION64_PATH", "CUDA_LAUNCH_BLOCKING"):
            self.case("Counts", report=self.report, **{variable: "1"})
            self.assertEqual(self.read_report(), {})

    def test_it_steps_aside_for_calls_that_it_cannot_see_and_for_a_profiler(self):
        for name, cause in (
            ("DeeplyBoundLibraryKeepsOrder", "RTLD_DEEPBIND"),
            ("DeeplyBoundLibraryMayComeFirst", "RTLD_DEEPBIND"),
            ("LookUpOfTheNextKeepsOrder", "RTLD_NEXT"),
            ("ProfilerSeesEveryLaunch", "a profiler was started"),
        ):
            with self.subTest(name):
                self.case(name, report=self.report)
                self.assertIn(cause, " ".join(self.read_report()["notes"]))

    def test_managed_memory_turns_deferring_off(self):
        ending = self.case("AllocatesManagedMemory", flags=["--defer-waits"])
        self.assertIn("--defer-waits is off", ending.errors)

    def test_a_deferred_fault_fails_the_process(self):
        self.case("ExitsAfterADeferredFault", status=3)
        ending = self.case("ExitsAfterADeferredFault", flags=["--defer-waits"], status=1)
        self.assertIn("has failed", ending.errors)
