// OpenBLAS, loaded on first use. Linking it would start its threads, which spin, in every program
// that uses ringlane.
#pragma once

namespace ringlane::linalg {

/// The Fortran interface: matrices are column-major, and all arguments are pointers.
template <class T>
struct Blas {
  void (*potrf)(const char* triangle, const int* n, T* a, const int* lda, int* info);
  void (*trsm)(const char* side, const char* triangle, const char* transpose, const char* unit,
               const int* m, const int* n, const T* alpha, const T* a, const int* lda, T* b,
               const int* ldb);
  void (*trsv)(const char* triangle, const char* transpose, const char* unit, const int* n,
               const T* a, const int* lda, T* x, const int* step);
  void (*syrk)(const char* triangle, const char* transpose, const int* n, const int* k,
               const T* alpha, const T* a, const int* lda, const T* beta, T* c, const int* ldc);
  void (*gemm)(const char* transpose_a, const char* transpose_b, const int* m, const int* n,
               const int* k, const T* alpha, const T* a, const int* lda, const T* b, const int* ldb,
               const T* beta, T* c, const int* ldc);
};

/// For float or double. Throws Error, naming the package, if OpenBLAS is not installed.
template <class T>
const Blas<T>& blas();

/// Sets how many threads each OpenBLAS call uses. That is one setting for the whole process, so the
/// first of several that overlap decides it, and the last restores it. Throws Error once the
/// process is exiting.
class BlasThreads {
 public:
  explicit BlasThreads(int count);
  BlasThreads(const BlasThreads&) = delete;
  BlasThreads& operator=(const BlasThreads&) = delete;
  ~BlasThreads();
};

}  // namespace ringlane::linalg
