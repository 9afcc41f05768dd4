import bz2
import gzip
import io
import json
import lzma
import tarfile

import numpy as np
from matrices import (
    ARRAY,
    COORDINATE,
    GENERAL,
    TEXTBOOK,
    TEXTBOOK_FACTOR,
    check_public_matrix,
    public_matrices,
    random_spd,
)
from support import CommandTest, device, ringlane


class CholeskyTest(CommandTest):
    def test_public_matrices(self):
        for row in public_matrices(self):
            with self.subTest(row["file"]):
                check_public_matrix(self, row, self.command)

    def test_factor_and_solution_match_numpy(self):
        a = random_spd(150)
        for dtype, flags, sides, tolerance in [
            (np.float64, [], (150,), 1e-11),
            (np.float32, ["--upper"], (150, 3), 1e-3),
        ]:
            b = np.arange(np.prod(sides)).reshape(sides) % 7
            self.save("a.npy", np.asfortranarray(a.astype(dtype)))
            self.save("b.npy", b)
            words = ["a.npy", *flags, "-o", "l.npy", "--solve", "b.npy", "--solution", "x.npy"]
            result = self.json("cholesky", *words)
            factor = self.load("l.npy").T if flags else self.load("l.npy")
            self.assertEqual((factor.dtype, self.load("x.npy").dtype), (dtype, dtype))
            self.assertFalse(np.triu(factor, 1).any())
            np.testing.assert_allclose(factor, np.linalg.cholesky(a), atol=tolerance)
            np.testing.assert_allclose(a @ self.load("x.npy"), b, atol=tolerance)
            self.assertAlmostEqual(result["logdet"], np.linalg.slogdet(a)[1], delta=tolerance)
            self.assertAlmostEqual(result["gflops"] * result["seconds"], 150**3 / 3e9)

    def test_any_real_type_is_computed_in_float64(self):
        for dtype in ["int8", ">i4", "float16"]:
            self.save("a.npy", TEXTBOOK.astype(dtype))
            self.command("cholesky", "a.npy", "-o", "l.npy")
            self.assert_saved("l.npy", TEXTBOOK_FACTOR)

    def test_generated_matrix_and_window(self):
        words = ["cholesky", "--generate", 70, "--dtype", "float32", "--show", "66,65,9,3"]
        result = self.json(*words, "-o", "l.npy")
        self.assertLess(result["residual_ratio"], 1)
        np.testing.assert_array_equal(result["window"], self.load("l.npy")[66:, 65:68])
        self.assertRegex(self.command(*words).stdout, r"(?s)GFLOP/s.*L +65 +66 +67\n *66 .* 0\n")
        empty = self.json("cholesky", "--generate", 0, "-o", "l.npy")
        self.assertEqual((empty["info"], empty["logdet"]), (0, 0))
        self.assert_saved("l.npy", np.zeros((0, 0)))

    def test_matrix_market_output_keeps_every_digit(self):
        for name in ["l.npy", "L.MTX"]:
            self.command("cholesky", "--generate", 5, "-o", name)
        banner, size, *values = (self.folder / "L.MTX").read_text().splitlines()
        self.assertEqual((banner, size), (ARRAY.strip(), "5 5"))
        self.assert_saved("l.npy", np.array(values, dtype=float).reshape(5, 5).T)

    def test_files_as_people_save_them(self):
        plain = COORDINATE + "2 2 4\n1 1 12.\n2 1 .45\n2 2 2.5D+02\n1 1 +4\n"
        expected = np.linalg.slogdet([[16, 0.45], [0.45, 250]])[1]
        for text in [
            plain.rstrip(),
            "\ufeff" + plain.replace("\n", "\r\n\r\n").upper(),
            "% made by hand\n\n" + plain.replace("\n", "\r").replace(" ", "\t"),
            plain.replace("2 1 .45", "1 2 .45 % the upper triangle"),
            gzip.compress(plain.encode()),
            ARRAY.replace("general", "symmetric") + "2 2\n16\n0.45\n250\n",
        ]:
            with self.subTest(text):
                self.write("a.mtx", text)
                self.assertAlmostEqual(self.json("cholesky", "a.mtx")["logdet"], expected, 12)
        piped = self.json("cholesky", "/dev/stdin", input=plain)
        self.assertAlmostEqual(piped["logdet"], expected, 12)

    def test_malformed_files_are_refused_by_line(self):
        harwell_boeing = "1SYMMETRIC STIFFNESS MATRIX   BCSSTK01\n 74 4 14 56 0\nRSA 48 48 224 0\n"
        for text, *causes in [
            ("", "line 1", "banner"),
            ("2 2 1\n1 1 1\n", "line 1", "not Matrix Market"),
            (harwell_boeing, "not Matrix Market", "Harwell-Boeing"),
            (COORDINATE.encode("utf-16"), "UTF-16"),
            (COORDINATE.replace("real", "pattern"), "line 1", "pattern"),
            (COORDINATE + "2 2\n", "line 2", "entries"),
            (COORDINATE + "-2 -2 0\n", "line 2", "'-2'"),
            (COORDINATE + "2 2 3\n1 1 1\n", "line 3", "1 of its 3"),
            (COORDINATE + "2 2 1\n1 1 1\n2 2 1\n", "line 4", "more than"),
            (COORDINATE + "2 2 1\n\n3 1 1\n", "line 4", "row is '3'"),
            (COORDINATE + "2 2 1\n1 0 1\n", "line 3", "column is '0'"),
            (COORDINATE + "2 2 1\n1 1\n", "line 3", "2 words"),
            (COORDINATE + "2 2 1\n1 1 1,5\n", "line 3", "'1,5' is not a number"),
            (COORDINATE + "2 2 1\n1 1 1e999\n", "line 3", "too large"),
            (COORDINATE + "2 2 2\n1 2 1\n2 1 1\n", "both (2, 1) and (1, 2)"),
            (COORDINATE + "%" * 2**21, "line 2", "longer"),
            (ARRAY + "9000 9000\n1\n", "line 3", "1 of its 81000000"),
            (gzip.compress((ARRAY + "1 1\n1\n").encode())[:-6], "gzip"),
            (GENERAL + "3000000 3000000 0\n", "needs", "GiB"),
        ]:
            with self.subTest(causes):
                self.write("a.mtx", text)
                self.refused(["cholesky", "a.mtx"], *causes)

    def test_a_bad_pivot_is_named_and_nothing_is_written(self):
        for matrix in [[[1, 1], [1, 1]], [[1, np.nan], [np.nan, 1]]]:
            self.save("a.npy", np.array(matrix, dtype=float))
            done = self.command("cholesky", "a.npy", "-o", "l.npy", "--json", status=1)
            self.assertIn("pivot 2", done.stderr)
            result = json.loads(done.stdout)
            self.assertEqual((result["info"], result["logdet"]), (2, None))
            self.assertFalse((self.folder / "l.npy").exists())

    def test_archives_and_other_compressions_are_named(self):
        text = (ARRAY + "1 1\n4\n").encode()
        self.write("a.mtx", text)
        np.savez(self.folder / "a.npz", a=np.eye(2))
        self.refused(["cholesky", "a.npz"], "an archive", "zip", "unpack")
        for form in tarfile.GNU_FORMAT, tarfile.PAX_FORMAT:
            with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w", format=form) as archive:
                archive.add(self.folder / "a.mtx", "1138_bus/a.mtx")
            for data in packed.getvalue(), gzip.compress(packed.getvalue()):
                self.write("b", data)
                self.refused(["cholesky", "b"], "(tar)", "unpack")
        for name, data in [
            ("bzip2", bz2.compress(text)),
            ("xz", lzma.compress(text)),
            ("LZMA", lzma.compress(text, lzma.FORMAT_ALONE)),
            ("lzip", b"LZIP\x01\x0c\0"),
            ("lzop", b"\x89LZO\0\r\n\x1a\n"),
        ]:
            self.write("b.mtx", data)
            self.refused(["cholesky", "b.mtx"], name, "unpack")
        unusual = [{"id": lzma.FILTER_LZMA1, "lc": 0}]
        self.write("c.mtx.lzma", lzma.compress(text, lzma.FORMAT_ALONE, filters=unusual))
        self.refused(["cholesky", "c.mtx.lzma"], "(LZMA)", "unpack")
        self.refused(["cholesky", "a.mtx", "-o", "l.npz"], "not compressed")

    def test_an_entry_that_is_not_finite_is_named(self):
        for place, value, words in [
            ((0, 0), np.inf, "(1, 1) is inf"),
            ((2, 2), -np.inf, "(3, 3) is -inf"),
            ((2, 1), np.nan, "(3, 2) is nan"),
        ]:
            a = TEXTBOOK.astype(float)
            a[place] = a[place[::-1]] = value
            self.save("a.npy", a)
            done = self.command("cholesky", "a.npy", "--json", "-o", "l.npy", status=1)
            self.assertIn(words, done.stderr)
            self.assertEqual(json.loads(done.stdout)["info"], place[0] + 1)
            self.assertFalse((self.folder / "l.npy").exists())
        self.save("good.npy", TEXTBOOK)
        words = ["cholesky", "good.npy", "--solve", "a.npy", "--solution", "x.npy"]
        self.refused(words, "'a.npy'", "(2, 3) is nan")

    def test_symmetry_is_judged_at_the_scale_of_each_entry(self):
        self.save("a.npy", np.array([[1e30, 0, 0], [0, 2, 1.5], [0, -1, 2]]))
        self.refused(["cholesky", "a.npy"], "not symmetric", "(3, 2) is -1")
        # The two entries are unlike, but both are only the rounding errors of a zero.
        self.save("a.npy", np.array([[1e20, 1e-7], [-1e-7, 1]]))
        self.command("cholesky", "a.npy")

    def test_symmetry(self):
        for dtype, passes, fails in [(np.float64, 1e-11, 1e-9), (np.float32, 2e-7, 1e-5)]:
            for gap in [passes, fails, np.nan]:
                a = TEXTBOOK.astype(dtype)
                a[0, 2] += gap * 98
                self.save("a.npy", a)
                if gap == passes:
                    self.command("cholesky", "a.npy")
                else:
                    self.refused(["cholesky", "a.npy"], "not symmetric", "(3, 1)", "--triangle")
        self.command("cholesky", "a.npy", "--triangle", "lower", "--upper", "-o", "u.npy")
        self.assert_saved("u.npy", TEXTBOOK_FACTOR.T.astype(np.float32))
        self.assertEqual(self.json("cholesky", "a.npy", "--triangle", "upper", status=1)["info"], 3)

    def test_bad_usage(self):
        self.save("a.npy", TEXTBOOK)
        self.save("wide.npy", np.ones((2, 3)))
        self.save("complex.npy", TEXTBOOK * 1j)
        self.save("huge.npy", TEXTBOOK * 1e300)
        for words, cause in [
            ([], "FILE or --generate"),
            (["a.npy", "--generate", 3], "FILE or --generate"),
            (["absent.mtx"], "absent.mtx"),
            (["wide.npy"], "2 x 3"),
            (["complex.npy"], "must be real"),
            (["huge.npy", "--dtype", "float32"], "entry (1, 1)"),
            (["a.npy", "--dtype", "int32"], "--dtype"),
            (["a.npy", "--solve", "a.npy"], "--solution"),
            (["a.npy", "--solve", "wide.npy", "--solution", "x.npy"], "3 rows"),
            (["a.npy", "--solve", "a.npy", "--solution", "x.npy", "-o", "./x.npy"], "also"),
            (["a.npy", "--show", "3,0,1"], "outside"),
            (["a.npy", "--grid", "1x1"], "--mpi"),
            (["a.npy", "-o", "absent/l.npy"], "absent/l.npy"),
            (["--generate", 2_000_000_000], "GiB"),
        ]:
            with self.subTest(words):
                self.refused(["cholesky", *words], cause)


class OpenClCholeskyTest(CommandTest):
    """The cases that compute, on the first OpenCL device."""

    def setUp(self):
        super().setUp()
        listed = json.loads(ringlane("devices", "--json").stdout)["devices"]
        self.device = next((each["id"] for each in listed if each["backend"] == "opencl"), None)
        if self.device is None:
            self.skipTest("there is no OpenCL device")
        if self.device == device()["id"]:
            self.skipTest("CholeskyTest runs on this device")

    def command(self, *words, **options):
        return super().command(*words, "--device", self.device, **options)

    test_public_matrices = CholeskyTest.test_public_matrices
    test_factor_and_solution_match_numpy = CholeskyTest.test_factor_and_solution_match_numpy
    test_generated_matrix_and_window = CholeskyTest.test_generated_matrix_and_window
