// Loading a shared library at run time, so that one binary works with or without it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace ringlane {

/// A library stays loaded after this handle is gone, since other threads may be running its code
/// as the process exits. Cheap to copy, and thread-safe.
class SharedLibrary {
 public:
  /// `file` is a path, or a name for the dynamic loader to find. If it does not load, or get()
  /// misses a function, the Error (unsupported) ends with `remedy`, such as "install libfoo1".
  SharedLibrary(const std::string& file, std::string remedy);

  /// The same, but empty if it does not load.
  static std::optional<SharedLibrary> try_load(const std::string& file, std::string remedy = {});

  /// Null if there is no such function: `find<decltype(cuInit)>("cuInit")`.
  template <class Function>
  [[nodiscard]] Function* find(const char* name) const {
    return reinterpret_cast<Function*>(find_symbol(name));
  }

  /// Throws Error if there is no such function.
  template <class Function>
  [[nodiscard]] Function* get(const char* name) const {
    return reinterpret_cast<Function*>(get_symbol(name));
  }

  /// The file that was loaded, with no symbolic links.
  [[nodiscard]] std::filesystem::path path() const;

  /// For a library that proved unsuitable. No copy of the handle may be used afterwards.
  void unload() const;

 private:
  SharedLibrary(void* handle, std::string remedy);

  [[nodiscard]] void* find_symbol(const char* name) const;
  [[nodiscard]] void* get_symbol(const char* name) const;

  void* handle_;
  std::string remedy_;
};

}  // namespace ringlane
