"""`cholesky --mpi`. RINGLANE_TEST_SIZE=full runs every public matrix on every count of ranks."""

import gzip
import json
import os
import threading

import numpy as np
from matrices import ARRAY, COORDINATE, check_public_matrix, public_matrices, random_spd
from ranks import RANKS, RanksTest
from support import BINARY

FULL = os.environ.get("RINGLANE_TEST_SIZE") == "full"
SPREAD = {
    "spd/494_bus.mtx": 1,
    "spd/bcsstk14.mtx.gz": 2,
    "format/derived_upper_triangle.mtx": 3,
    "format/derived_duplicates.mtx": 4,
    "format/derived_uppercase_array.mtx": 6,
    "format/ani1.mtx": 4,
    "not_spd/full_symmetric.mtx": 3,
}


class CholeskyTest(RanksTest):
    def on(self, ranks, *words, **options):
        return self.launch(ranks, BINARY, *words, "--mpi", **options)

    def load_market(self, name):
        banner, size, *values = (self.folder / name).read_text().splitlines()
        self.assertEqual(banner, ARRAY.strip())
        return np.array(values, dtype=float).reshape([*map(int, size.split())], order="F")

    def refused_as_by_one_process(self, ranks, *words):
        alone = self.command("cholesky", *words, status=2).stderr
        self.refused_by(ranks, ["cholesky", *words, "--block", 2], alone)
        return alone

    def refused_with_rank_1_apart(self, words, *causes):
        """Rank 1 runs in the folder 'apart', as if on a machine with a disk of its own."""
        rank = ["cholesky", *words]
        apart = ["--mpi", ":", "-n", 1, "--wdir", self.folder / "apart", BINARY]
        self.refused_by(1, [*rank, *apart, *rank], "rank 1", *causes)

    def check_public(self, row, ranks):
        n = int(row["n"].replace("-", "0"))
        block = [] if n > 1000 else ["--block", n // 9 + 1]
        check_public_matrix(
            self, row, lambda *words, status: self.on(ranks, *words, *block, status=status)
        )

    def test_public_matrices(self):
        for row in public_matrices(self):
            for ranks in RANKS:
                if FULL or SPREAD.get(row["file"]) == ranks:
                    with self.subTest(row["file"], ranks=ranks):
                        self.check_public(row, ranks)

    def test_factor_and_solution_match_numpy(self):
        for ranks, grid, n, block, dtype, order, sides, flags in [
            (2, [1, 2], 801, 96, "f8", "C", (), []),  # Long enough for several rounds of writing.
            (3, [3, 1], 101, 16, ">i4", "F", (3,), ["--grid", "3x1", "--triangle", "upper"]),
            (6, [2, 3], 101, 7, "f4", "F", (23,), ["--upper", "--triangle", "lower"]),
        ]:
            with self.subTest(ranks=ranks):
                a = (random_spd(n) * 8).astype(dtype)
                b = np.arange(np.prod((n, *sides))).reshape(n, *sides) % 7
                stored = np.triu(a) if "upper" in flags else np.tril(a) if "lower" in flags else a
                self.save("a.npy", stored.astype(dtype, order=order))
                self.save("b.npy", np.asarray(b, order="F" if ranks == 3 else "C"))
                words = ["a.npy", *flags, "-o", "l.npy", "--solve", "b.npy", "--solution", "x.npy"]
                result = self.json_of(
                    ranks, "cholesky", *words, "--block", block, "--show", "90,85,11,13"
                )
                self.assertEqual(
                    (result["ranks"], result["grid"], result["block"]), (ranks, grid, block)
                )
                computed, tolerance = ("f4", 1e-3) if dtype == "f4" else ("f8", 1e-10)
                factor, x = self.load("l.npy"), self.load("x.npy")
                self.assertEqual((factor.dtype, x.dtype, x.shape), (computed, computed, b.shape))
                np.testing.assert_array_equal(result["window"], factor[90:101, 85:98])
                lower = factor.T if "--upper" in flags else factor
                self.assertFalse(np.triu(lower, 1).any())
                np.testing.assert_allclose(lower, np.linalg.cholesky(a), atol=tolerance)
                np.testing.assert_allclose(a @ x, b, atol=tolerance)
                self.assertAlmostEqual(result["logdet"], np.linalg.slogdet(a)[1], delta=tolerance)
                self.assertLess(result["residual_ratio"], 1)

    def test_matrix_market_in_and_out(self):
        a = random_spd(23)
        packed = "".join(f"{value}\n" for value in a[np.triu_indices(23)])
        text = ARRAY.replace("general", "symmetric") + "23 23\n" + packed
        self.write("a.mtx.gz", gzip.compress(text.encode()))
        words = ["a.mtx.gz", "-o", "l.mtx", "--solve", "a.mtx.gz", "--solution", "x.mtx"]
        os.mkfifo(self.folder / "x.mtx")
        piped = []
        reader = threading.Thread(
            target=lambda: piped.append(self.load_market("x.mtx")), daemon=True
        )
        reader.start()
        done = self.on(4, "cholesky", *words, "--block", 5)
        self.assertRegex(done.stdout, "^device .*\nranks +4, as 2 x 2")
        self.assertEqual(done.stdout.count("GFLOP/s"), 1)
        np.testing.assert_allclose(self.load_market("l.mtx"), np.linalg.cholesky(a), atol=1e-12)
        reader.join(60)
        np.testing.assert_allclose(piped[0], np.eye(23), atol=1e-12)

    def test_generated_matrix_is_that_of_one_process_even_if_ranks_have_none_of_it(self):
        far = self.folder / ("a:" * 125) / "l.npy"  # Too long a path for Open MPI 4.1.
        far.parent.mkdir()
        for ranks, n in [(6, 300), (2, 0)]:
            alone = self.json("cholesky", "--generate", n, "-o", "alone.npy")
            result = self.json_of(ranks, "cholesky", "--generate", n, "-o", far)
            self.assertEqual(list(result), [*alone, "ranks", "grid", "block"])
            self.assertAlmostEqual(result["logdet"], alone["logdet"], 9)
            self.assertEqual(self.load(far).shape, (n, n))
            np.testing.assert_allclose(self.load(far), self.load("alone.npy"), atol=1e-12)

    def test_a_bad_pivot_is_named_once_and_nothing_is_written(self):
        self.save("a.npy", np.diag([1.0] * 6 + [-1, 1, 0]))
        done = self.on(4, "cholesky", "a.npy", "--block", 2, "-o", "l.npy", "--json", status=1)
        self.assertRegex(done.stderr, r"\Aringlane: the matrix [^\n]* pivot 7 of 9 [^\n]*\n\Z")
        result = json.loads(done.stdout)
        self.assertEqual((result["info"], result["logdet"], result["gflops"]), (7, None, None))
        self.assertEqual(os.listdir(self.folder), ["a.npy"])

    def test_of_equal_flaws_on_several_ranks_the_first_is_named(self):
        places = ([6, 3, 5], [0, 2, 1])
        a = np.eye(7)
        a[places] = 1e300
        self.save("a.npy", np.asfortranarray(a))
        entries = [f"{i + 1} {j + 1} 1\n{j + 1} {i + 1} 1\n" for i, j in zip(*places, strict=True)]
        self.write("a.mtx", COORDINATE + "7 7 6\n" + "".join(entries))
        for words, cause in [
            (["a.npy"], "entry (4, 3) is 1e+300, but (3, 4) is 0"),
            (["a.npy", "--triangle", "lower", "--dtype", "float32"], "entry (1, 7) is 1e+300"),
            (["a.mtx"], "both (4, 3) and (3, 4)"),
        ]:
            self.assertIn(cause, self.refused_as_by_one_process(4, *words))

    def test_entries_are_judged_as_by_one_process(self):
        a = np.diag([1e30, 2, 2, 2, 2, np.inf])
        a[4, 1] = 1
        self.save("a.npy", a)
        self.assertIn("(5, 2) is 1", self.refused_as_by_one_process(4, "a.npy"))
        done = self.on(4, "cholesky", "a.npy", "--block", 2, "--triangle", "lower", status=1)
        self.assertIn("entry (6, 6) is inf", done.stderr)
        words = ["--generate", 6, "--solve", "a.npy", "--solution", "x.npy"]
        self.assertIn("(6, 6) is inf", self.refused_as_by_one_process(2, *words))

    def test_a_file_that_is_missing_cut_short_or_different_on_one_rank(self):
        self.write("a.mtx", COORDINATE + "2 2 2\n1 1 1\n2 2 1\n")
        (self.folder / "apart").mkdir()
        self.refused_with_rank_1_apart(["a.mtx"], "cannot read 'a.mtx'")
        self.write("apart/a.mtx", COORDINATE + "2 2 2\n1 1 1\n")
        self.refused_with_rank_1_apart(["a.mtx"], "1 of its 2 entries")
        self.write("apart/a.mtx", COORDINATE + "1 1 1\n1 1 1\n")
        self.refused_with_rank_1_apart(["a.mtx"], "1 x 1", "2 x 2")

    def test_a_full_disk_keeps_the_old_file(self):
        self.write("l.mtx", "old")
        words = ["cholesky", "--generate", 1100, "-o", "l.mtx", "--mpi"]
        done = self.launch(2, "prlimit", f"--fsize={8 << 20}", BINARY, *words, status=1)
        self.assertEqual(done.stderr, "ringlane: rank 0: cannot write 'l.mtx': File too large\n")
        self.assertEqual(os.listdir(self.folder), ["l.mtx"])
        self.assertEqual((self.folder / "l.mtx").read_text(), "old")

    def test_bad_usage(self):
        for words, cause in [
            (["--generate", 9, "--grid", "2x2"], "does not fit 2 ranks"),
            (["--generate", 2_000_000_000], "GiB for the ranks on one"),
            (["/dev/null"], "regular file"),
        ]:
            with self.subTest(words):
                self.refused_by(2, ["cholesky", *words], cause)
