#include "compile/host/translator.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "compile/host/include/ringlane_cpu/abi.hpp"
#include "compile/host/lockstep.hpp"
#include "compile/host/loops.hpp"

namespace ringlane::host {
namespace {

std::string instance_constant(std::size_t index) {
  return fmt::format("__ringlane_instance_{}", index);
}

std::string refusal(std::string_view what) {
  return fmt::format(R"(static_assert(false, "{}");)", cannot_run(what));
}

class Translator {
 public:
  explicit Translator(ProgramText& text) : text_(text) {}

  Translation run(const std::vector<std::string>& instances) && {
    for (std::size_t index = 0; index < instances.size(); ++index) {
      add_entry(instance_constant(index), {.name = instances[index]});
    }
    // First, so that a mark comes before whatever else is put at the start of its statement.
    if (needs_lockstep(text_)) {
      mark_statements(text_);
    }
    read_declarations();
    rewrite_keywords();
    mark_loop_heads(text_);
    result_.text = text_.render() + fmt::format(R"(
extern "C" __attribute__((visibility("default"))) const ::__ringlane::abi::Module {} =
    ::__ringlane::make_module<{}>();
)",
                                                cpu_abi::kModuleSymbol, entries_);
    return std::move(result_);
  }

 private:
  // Declarations at namespace scope.

  void read_declarations() {
    std::string scope = "::";
    std::vector<std::size_t> outer_scopes;  // The size of `scope` outside each open namespace.
    for (std::size_t at = 0; at < text_.size();) {
      std::size_t end = at;  // The `;` or the `{` that ends what starts here.
      while (end < text_.size() && !is_one_of(text_[end], {";", "{", "}"})) {
        end = text_.after(end);
      }
      const Range head{at, std::min(end, text_.size())};
      const bool is_linkage = end == at + 2 && text_[at] == "extern";
      at = end + 1;
      if (text_[end] == "}") {
        if (!outer_scopes.empty()) {
          scope.resize(outer_scopes.back());
          outer_scopes.pop_back();
        }
      } else if (text_[end] == "{" && (is_linkage || text_.has("namespace", head))) {
        outer_scopes.push_back(scope.size());
        scope += namespace_name(head);
      } else {
        read_declaration(head, scope);
        at = text_.after(end);
      }
    }
  }

  /// "a::b::", or nothing for an unnamed namespace or `extern "C"`.
  [[nodiscard]] std::string namespace_name(Range head) const {
    std::string name;
    const std::size_t keyword = text_.find("namespace", head.first, head.last);
    for (std::size_t at = keyword + 1; at < head.last; at = text_.after(at)) {
      if (text_.is_word(at) && text_[at] != "inline" && !takes_operands(text_[at])) {
        name.append(text_[at]).append("::");
      }
    }
    return name;
  }

  void read_declaration(Range head, const std::string& scope) {
    if (text_.has("__global__", head) ||
        (text_[head.first] == "template" && !text_.has("=", head))) {
      read_kernel(head, scope);
    } else if (text_.has("__shared__", head)) {
      // A source may declare the array many times, but a reference can be defined only once.
      if (text_.has("extern", head) && !shared_arrays_.insert(scope + text_.spell(head)).second) {
        text_.erase(head.first, head.last);
        repeated_.insert(head.first);
      }
    } else if (text_.has("__device__", head) || text_.has("__constant__", head) ||
               text_.has("__managed__", head)) {
      read_variable(head);
    }
  }

  void read_variable(Range head) {
    const std::size_t initialiser = text_.find("=", head.first, head.last);
    for (std::size_t at = head.first; at < initialiser; at = text_.after(at)) {
      const bool opens_parameters = text_[at] == "(" && !takes_operands(text_[at - 1]) &&
                                    text_[at + 1] != "*" && text_[at - 1] != ")";
      if (opens_parameters || text_[at] == "operator") {
        return;
      }
    }
    const std::size_t end = text_.find(";", head.first, text_.size());
    for (std::size_t at = head.first; at < end; ++at) {
      if (text_.is_word(at)) {
        result_.variable_words.emplace(text_[at]);
      }
      // The host reads and writes it, so it must exist, and its first value must not be assumed.
      if (is_one_of(text_[at], {"__device__", "__constant__", "__managed__"}) && at < initialiser &&
          (!text_.has("extern", head) || initialiser != head.last)) {
        text_.replace(at, "__attribute__((used))");
      }
    }
  }

  /// The parentheses around a function's parameters. Found from the end, because a template's head
  /// can hold anything.
  [[nodiscard]] std::size_t parameter_list(Range head) const {
    for (std::size_t at = head.last; at > head.first;) {
      at = std::min(at - 1, text_.partner(at - 1));
      if (text_[at] == "(" && !takes_operands(text_[at - 1])) {
        return at;
      }
    }
    return head.first;
  }

  /// The word before the parameters and any template arguments.
  [[nodiscard]] std::size_t function_name(Range head, std::size_t parameters) const {
    std::size_t at = parameters;
    for (int depth = 0; at > head.first && (depth > 0 || at == parameters || text_[at] == "<");) {
      at = std::min(at - 1, text_.partner(at - 1));
      depth += (text_[at] == ">" ? 1 : 0) - (text_[at] == "<" ? 1 : 0);
    }
    return at;
  }

  void read_kernel(Range head, const std::string& scope) {
    const std::size_t open = parameter_list(head);
    const std::size_t name = function_name(head, open);
    const bool has_template_keyword = text_[head.first] == "template";
    const bool is_instantiation = has_template_keyword && text_[head.first + 1] != "<";
    // An explicit instantiation need not repeat `__global__`.
    const bool is_kernel =
        text_.has("__global__", head) || (is_instantiation && kernel_names_.contains(text_[name]));
    if (!is_kernel || open == head.first || text_.partner(head.last) < head.last ||
        head.last == text_.size()) {
      return;
    }
    kernel_names_.insert(text_[name]);

    const bool has_body = text_[head.last] == "{";
    const std::size_t bounds = text_.find("__launch_bounds__", head.first, head.last);
    if (has_body && bounds != head.last) {
      // In the body, it is worked out for each instance of a template.
      text_.insert_after(
          head.last,
          fmt::format("__attribute__((used)) static const unsigned {} = ::__ringlane::max_block{};",
                      kMaxBlockVariable, text_.spell({bounds + 1, text_.after(bounds + 1)})));
    }

    const Range parameters{open + 1, text_.partner(open)};
    const bool is_template =
        (has_template_keyword && text_[head.first + 2] != ">") || text_.has("auto", parameters);
    if (is_instantiation || (has_body && !is_template)) {
      register_kernel(head, name, parameters, scope);
    }
  }

  /// Defines a constant for the kernel's entry right after it, where its words mean the same.
  void register_kernel(Range head, std::size_t name, Range parameters, const std::string& scope) {
    KernelSource source;
    std::string types;
    for (Range parameter : text_.split_list(parameters)) {
      parameter.last = text_.find("=", parameter.first, parameter.last);
      const std::size_t word = text_.declared_name(parameter);
      source.parameter_names.emplace_back(word == parameter.last ? "" : text_[word]);
      types += (types.empty() ? "" : ", ") + text_.spell(parameter);
    }

    std::size_t start = name;
    while (text_[start - 1] == "::" && text_.is_word(start - 2) && text_[start - 2] != "void") {
      start -= 2;
    }
    std::string address = fmt::format("&{}", text_.spell({start, parameters.first - 1}));
    // The cast picks among overloads. After a qualified name, the types may be of another scope.
    if (start == name || (text_[head.first] == "template" && text_[name + 1] != "<")) {
      address = fmt::format("static_cast<void (*)({})>({})", types, address);
    }

    const std::string constant = fmt::format("__ringlane_kernel_{}", result_.kernels.size());
    text_.insert_after(
        text_.partner(head.last),
        fmt::format(" static constexpr auto {} = ::__ringlane::kEntry<{}>;", constant, address));
    add_entry(scope + constant, std::move(source));
  }

  void add_entry(const std::string& constant, KernelSource source) {
    entries_ += (entries_.empty() ? "" : ", ") + constant;
    result_.kernels.push_back(std::move(source));
  }

  // CUDA's keywords, wherever they are.

  void rewrite_keywords() {
    for (std::size_t at = 0; at < text_.size(); ++at) {
      const std::string_view token = text_[at];
      if (is_one_of(token, {"__global__", "__device__", "__constant__", "__managed__"})) {
        text_.erase(at, at + 1);
      } else if (token == "__launch_bounds__" && text_[at + 1] == "(") {
        text_.erase(at, text_.after(at + 1));
      } else if (token == "__noinline__" && !is_one_of(text_[at - 1], {"(", ",", "::"})) {
        text_.replace(at, "__attribute__((noinline))");
      } else if (token == "__shared__") {
        rewrite_shared(at);
      } else if (is_one_of(token, {"asm", "__asm", "__asm__"}) && text_.is_users(at)) {
        refuse_assembly(at);
      }
    }
  }

  /// Up to, and without, the `;`.
  [[nodiscard]] Range statement_around(std::size_t at) const {
    Range range{at, at};
    while (range.first > 0 && !is_one_of(text_[range.first - 1], {";", "{", "}"})) {
      --range.first;
    }
    while (range.last < text_.size() && !is_one_of(text_[range.last], {";", "}"})) {
      range.last = text_.after(range.last);
    }
    return range;
  }

  /// A system thread runs one block at a time, so shared memory is thread-local.
  void rewrite_shared(std::size_t keyword) {
    const Range statement = statement_around(keyword);
    if (repeated_.contains(statement.first)) {
      return;
    }
    const std::size_t linkage = text_.find("extern", statement.first, statement.last);
    const std::size_t alignment = text_.find("alignas", keyword, statement.last);
    if (alignment != statement.last && text_[alignment + 1] == "(") {
      // nvcc takes it among the other specifiers, but C++ wants it before them.
      std::size_t first = keyword;
      while (is_one_of(text_[first - 1], {"static", "extern", "volatile", "__device__"})) {
        --first;
      }
      const Range specifier{alignment, text_.after(alignment + 1)};
      text_.insert_after(first - 1, text_.spell(specifier));
      text_.erase(specifier.first, specifier.last);
    }
    if (linkage == statement.last) {
      // Kernels read their arrays as wider types, such as float4.
      text_.replace(keyword, "__attribute__((aligned(64))) thread_local");
      return;
    }

    // `extern __shared__ T x[]` becomes `static thread_local T (&x)[] = DynamicShared{}`.
    text_.replace(keyword, "thread_local");
    text_.replace(linkage, "static");
    if (text_[linkage + 1].starts_with('"')) {
      text_.erase(linkage + 1, linkage + 2);
    }
    for (const Range declarator : text_.split_list(statement)) {
      std::size_t name = declarator.first;
      while (name + 1 < declarator.last && !(text_.is_word(name) && text_[name + 1] == "[")) {
        name = text_.after(name);
      }
      if (name < declarator.last) {
        text_.replace(name, fmt::format("(&{})", text_[name]));
        text_.insert_after(declarator.last - 1, " = ::__ringlane::DynamicShared{}");
      }
    }
  }

  void refuse_assembly(std::size_t keyword) {
    std::size_t open = keyword + 1;
    while (text_.is_word(open)) {
      ++open;
    }
    const bool is_compiler_fence = text_[open + 1] == R"("")" && !text_[open + 2].starts_with('"');
    if (text_[open] == "(" && !is_compiler_fence) {
      text_.replace(keyword, fmt::format("{{{}}}", refusal("inline PTX")));
      text_.erase(keyword + 1, text_.after(open) + (text_[text_.after(open)] == ";" ? 1 : 0));
    }
  }

  ProgramText& text_;
  Translation result_;
  std::string entries_;  ///< The table's constants, with commas between.
  std::set<std::string_view> kernel_names_;
  std::set<std::string> shared_arrays_;
  std::set<std::size_t> repeated_;  ///< Where the erased declarations of those arrays start.
};

}  // namespace

std::string cannot_run(std::string_view what) {
  return fmt::format(
      "the CPU cannot run {}; use a CUDA device, or put it under #ifdef __CUDA_ARCH__ and plain "
      "C++ under #else",
      what);
}

std::string line_directive(std::string_view name) {
  std::string line = "\n#line 1 \"";
  for (const char byte : name) {
    line += byte == '"' || byte == '\\' ? std::string{'\\', byte} : std::string{byte};
  }
  return line + "\"\n";
}

std::string request_instances(const std::vector<std::string>& instances) {
  std::string lines = "\n";
  for (std::size_t index = 0; index < instances.size(); ++index) {
    lines += line_directive(fmt::format("instantiate '{}'", instances[index]));
    lines += fmt::format("static constexpr auto {} = ::__ringlane::kEntry<({})>;\n",
                         instance_constant(index), instances[index]);
  }
  return lines;
}

Translation translate(ProgramText& text, const std::vector<std::string>& instances) {
  return Translator(text).run(instances);
}

}  // namespace ringlane::host
