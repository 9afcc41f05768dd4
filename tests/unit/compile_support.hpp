// What the tests of compiling, the cache and the image format share.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <optional>
#include <ringlane/error.hpp>
#include <string>
#include <string_view>

#include "base/output_file.hpp"
#include "compile/files.hpp"

namespace ringlane::compile_test {

inline void write_text(const std::string& path, std::string_view text) {
  write_file(path, {std::as_bytes(std::span{text})});
}

/// A new folder, removed with all that is in it.
class Folder {
 public:
  Folder() : path_(testing::TempDir() + "ringlane-XXXXXX") {
    EXPECT_NE(::mkdtemp(path_.data()), nullptr);
  }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

  /// Gives the file's path.
  std::string write(const std::string& name, std::string_view bytes) const {
    std::string path = *this / name;
    std::filesystem::create_directories(std::filesystem::path(path).parent_path());
    write_text(path, bytes);
    return path;
  }

 private:
  std::string path_;
};

/// Sets an environment variable, or unsets it, for a scope.
class Variable {
 public:
  Variable(const char* name, const std::optional<std::string>& value) : name_(name) {
    if (const char* previous = std::getenv(name)) {
      previous_ = previous;
    }
    set(value);
  }
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable() { set(previous_); }

 private:
  void set(const std::optional<std::string>& value) const {
    value ? ::setenv(name_, value->c_str(), 1) : ::unsetenv(name_);
  }

  const char* name_;
  std::optional<std::string> previous_;
};

inline testing::AssertionResult mentions(const std::string& text, std::string_view part) {
  if (text.find(part) == std::string::npos) {
    return testing::AssertionFailure() << "no '" << part << "' in: " << text;
  }
  return testing::AssertionSuccess();
}

/// Whether `call` throws an Error with this code, whose message holds `part`.
template <class Call>
testing::AssertionResult refuses(const Call& call, std::string_view part,
                                 ErrorCode code = ErrorCode::invalid_argument) {
  try {
    call();
  } catch (const Error& error) {
    if (error.code() != code) {
      return testing::AssertionFailure() << "wrong code for: " << error.what();
    }
    return mentions(error.what(), part);
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace ringlane::compile_test
