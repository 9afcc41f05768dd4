"""Bad usage and bad input, which exit with 2, and jobs that fail, which exit with 1."""

import platform
import resource

from support import FAILURES, PROBES, SAXPY, CommandTest, device, launch

RESULT = "out:result.npy:int32:1"


class BadInputTest(CommandTest):
    def test_usage(self):
        self.refused([], "name a command", "inspect")
        self.refused(["frobnicate"], "frobnicate", "--help")
        self.refused(["run", SAXPY, "--block", 1], "--grid", "ringlane run --help")
        self.refused(["run", SAXPY, "--gird", 1, "--block", 1, "--json"], "--gird")

    def test_option_values(self):
        for option, value in [
            ("--repeat", "0"),
            ("--repeat", "1.5"),
            ("--shared", "-1"),
            ("--timeout", "-1"),
            ("--timeout", "nan"),
            ("--path", "fast"),
            ("--device", "abacus"),
            ("--trace", "absent/trace.json"),
        ]:
            self.refused([*launch(PROBES, "nothing"), option, value], value)

    def test_impossible_launches(self):
        for grid in ["0", "-1", "1,2,3,4", "4,", "many", "4294967297"]:
            self.refused(launch(PROBES, "nothing", grid=grid), "--grid")
        self.refused(launch(PROBES, "nothing", grid="1,65536"), "65536")
        self.refused(launch(PROBES, "nothing", block="33,32"), "block")
        self.refused([*launch(PROBES, "nothing"), "--shared", 1 << 32], "shared")

    def test_malformed_arguments(self):
        for argument, cause in [
            ("5", "int32:1000"),
            ("int:5", "int8 to int64"),
            ("int32:", "whole number"),
            ("int32:2.5", "whole number"),
            ("int32:2147483648", "2147483647"),
            ("uint8:-1", "0 to 255"),
            ("uint64:18446744073709551616", "18446744073709551615"),
            ("float32:1e39", "range"),
            ("float32:2,5", "not a number"),
            ("float16:65520", "range"),
            ("bool:maybe", "true"),
            ("struct:int32:1,2", "TYPE:VALUE"),
            ("inout:x.npy", "inout:FILE:RESULT"),
            ("out:y.npy", "out:FILE:TYPE:SHAPE"),
            ("out:y.npy:float32:4x", "whole number"),
            ("out:y.npy:float32:4294967296x4294967296", "memory"),
            ("out:absent/y.npy:float32:4", "cannot write"),
            ("out:.:float32:4", "directory"),
            ("in:.", "directory"),
        ]:
            with self.subTest(argument):
                self.refused(launch(PROBES, "greet", argument), cause)

    def test_arguments_that_do_not_suit_the_kernel(self):
        self.refused(launch(PROBES, "greet"), "greet", "takes 1")
        self.refused(launch(PROBES, "greet", "float32:2.5"), "greet")
        self.refused(launch(PROBES, "greet", RESULT), "greet")
        self.refused(launch(PROBES, "places", "int32:0"), "places")
        self.refused(launch(PROBES, "accumulate", "null", RESULT, RESULT), "same file")

    def test_choosing_a_kernel(self):
        self.refused(launch(PROBES, None), "--kernel", "greet", "places")
        self.refused(launch(PROBES, "great"), "great", "greet")
        self.refused(launch("absent.cu", None), "absent.cu")

    def test_compile_error_gives_file_and_line(self):
        self.write("broken.cu", "__global__ void broken(int* x) {\n\n  *x = undeclared;\n}\n")
        for words in [
            launch("broken.cu", None, RESULT),
            ["compile", "broken.cu", "--target", device()["target"], "-o", "broken.bin"],
        ]:
            self.assertRegex(
                self.command(*words, status=2).stderr, r"broken\.cu[:(]3\b.*undeclared"
            )
        self.assertEqual([path.name for path in self.folder.iterdir()], ["broken.cu"])


class FailedJobTest(CommandTest):
    def test_trap(self):
        self.refused(launch(FAILURES, "traps", RESULT), "traps", status=1)

    def test_timeout(self):
        words = [*launch(FAILURES, "dawdles", RESULT), "--timeout", 1]
        self.refused(words, "dawdles", "--timeout 1", status=1)

    def crash(self, kernel, *arguments, cause):
        words = [*launch(FAILURES, kernel, *arguments, grid=8), "--device", "cpu"]
        self.refused(words, f"kernel '{kernel}' crashed", cause, status=1)

    def test_bad_address_on_the_cpu(self):
        self.crash("stores", "null", cause="SIGSEGV")

    def test_running_far_past_an_array_on_the_cpu(self):
        words = [*launch(PROBES, "places", RESULT, grid=1000, block=256), "--device", "cpu"]
        self.refused(words, "kernel 'places' crashed", status=1)

    def test_room_for_only_some_of_the_workers(self):
        def limit():
            resource.setrlimit(resource.RLIMIT_STACK, (1 << 30, 1 << 30))
            resource.setrlimit(resource.RLIMIT_AS, (16 << 30, 16 << 30))

        words = ["stream", "--source", "emulator", "--count", 1, "--device", "cpu", "--workers", 63]
        self.refused(words, "cannot start a thread for worker", status=1, preexec_fn=limit)

    def test_stack_overflow_on_the_cpu(self):
        self.crash("recurses", RESULT, "int32:2000000000", cause="SIGSEGV")

    def test_division_by_zero_on_the_cpu(self):
        if platform.machine() != "x86_64":
            self.skipTest("only x86 faults on a division by zero")
        self.crash("divides", RESULT, "int32:0", cause="SIGFPE")
