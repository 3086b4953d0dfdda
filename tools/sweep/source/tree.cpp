#include "sweep/source/tree.hpp"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>
#include <set>

#include "sweep/base/files.hpp"
#include "sweep/base/hash.hpp"
#include "sweep/base/parallel.hpp"
#include "sweep/capture/capture.hpp"
#include "sweep/capture/replay.hpp"
#include "sweep/source/compile_commands.hpp"
#include "sweep/source/spec.hpp"

namespace haloconv::sweep {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kLargestSource = 8 << 20;

std::string read_text(const std::string& path) {
  std::string text = read_file(path, kLargestSource);
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) core::refuse("UTF-16 text; save it as UTF-8");
  if (text.find('\0') != std::string::npos) core::refuse("a binary file");
  return text;
}

// In any branch of the preprocessor, since they only choose the folders to search.
std::vector<std::string> headers_named_in(std::string_view text) {
  std::vector<std::string> names;
  for (std::size_t at = 0; (at = text.find("include", at)) != std::string_view::npos;) {
    const std::size_t open = text.find_first_not_of(" \t", at += 7);
    if (open == std::string_view::npos || (text[open] != '<' && text[open] != '"')) continue;
    names.emplace_back(text.substr(open + 1, text.find_first_of(">\"\n", open + 1) - open - 1));
  }
  return names;
}

// Libraries spread a template's instances over hundreds of files with no code of their own, and a kernel takes only
// one. Such files are of a kind if they have the same headers and flags.
using FileKind = std::pair<std::set<fs::path>, std::vector<std::string>>;

struct Source {
  Reading reading;
  std::optional<FileKind> kind;
};

bool have_same_kernels(const Contents& first, const Contents& second) {
  const auto place = [](const Kernel& kernel) { return std::tie(kernel.file, kernel.line, kernel.name); };
  return std::ranges::equal(first.kernels, second.kernels, {}, place, place);
}

// NVRTC brings its own copy of what such a folder holds.
bool is_the_systems(const std::string& folder) {
  std::error_code ignored;
  const auto has = [&](const char* name) { return fs::exists(fs::path(folder) / name, ignored); };
  return has("cuda_runtime.h") || has("cub/cub.cuh") || has("stdio.h");
}

class Tree {
 public:
  Tree(const TreeOptions& options, const WorkerOptions& workers, std::vector<Reading::Instance> instances)
      : options_(options), workers_(workers), instances_(std::move(instances)), compilers_(workers.jobs) {
    std::error_code error;
    const fs::path root = fs::canonical(options.root, error);
    if (error) core::refuse("cannot read {}: {}", options.root, error.message());
    base_ = fs::is_directory(root) ? root : root.parent_path();
    if (root.extension() == ".json") {
      list_commands(root);
      return;
    }
    if (base_ == root)
      walk(root);
    else
      sources_.push_back(root);
    for (const fs::path& path : {base_ / "compile_commands.json", base_ / "build/compile_commands.json"}) {
      if (commands_.empty() && fs::is_regular_file(path, error)) commands_ = read_compile_commands(path);
    }
  }

  std::vector<Kernel> kernels() {
    // A header's kernel is best read as part of a file that includes it.
    std::vector<fs::path> units, others;
    for (const fs::path& path : sources_) (path.extension() == ".cu" ? units : others).push_back(path);
    read_all(units);
    std::erase_if(others, [&](const fs::path& path) { return read_.contains(path); });
    read_all(others);
    std::vector<Kernel> kernels;
    kernels.reserve(by_place_.size());
    std::map<std::string, int> namesakes;
    for (auto& [place, kernel] : by_place_) ++namesakes[kernels.emplace_back(std::move(kernel)).name];
    for (Kernel& kernel : kernels) {
      for (auto [at, end] = launches_.equal_range(kernel.name); at != end && !kernel.users_block; ++at) {
        const auto& [folder, block] = at->second;
        const bool is_meant = namesakes[kernel.name] == 1 || folder == (base_ / kernel.file).parent_path();
        if (is_meant && !kernel.expression.ends_with('>')) kernel.users_block = block;
      }
    }
    return kernels;
  }

 private:
  void list_commands(const fs::path& database) {
    commands_ = read_compile_commands(database);
    for (const auto& [path, flags] : commands_) {
      sources_.emplace_back(path);
      while (!path.starts_with((base_ / "").string()) && base_.has_relative_path()) base_ = base_.parent_path();
    }
  }

  void read_all(const std::vector<fs::path>& paths) {
    std::vector<Contents> all(paths.size());
    const auto guarded = [&](std::size_t index, const auto& work) {
      try {
        work();
      } catch (const core::Error& error) {
        if (error.failure() != core::Failure::invalid_argument) throw;
        all[index] = {{{"", shown(paths[index]), 0, error.what()}}};
      }
    };
    std::vector<std::optional<Source>> sources(paths.size());
    std::map<FileKind, std::vector<std::size_t>> kinds;
    std::vector<std::size_t> wanted;
    for (std::size_t at = 0; at < paths.size(); ++at) {
      guarded(at, [&] { sources[at] = source_at(paths[at]); });
      if (!sources[at]) continue;
      if (sources[at]->kind) kinds[*sources[at]->kind].push_back(at);
      if (!sources[at]->kind || kinds[*sources[at]->kind].size() <= 2) wanted.push_back(at);
    }
    const auto read_wanted = [&] {
      for_each_in_parallel(wanted.size(), workers_.jobs, [&](std::size_t turn, int lane) {
        const std::size_t at = wanted[turn];
        guarded(at, [&] { all[at] = compilers_[lane].read(workers_, sources[at]->reading); });
      });
      wanted.clear();
    };
    read_wanted();
    // Two of a kind show whether its files make kernels of their own.
    for (const auto& [kind, files] : kinds) {
      if (files.size() > 2 && !have_same_kernels(all[files[0]], all[files[1]]))
        wanted.insert(wanted.end(), files.begin() + 2, files.end());
    }
    read_wanted();
    for (std::size_t at = 0; at < paths.size(); ++at) {
      for (const std::string& path : all[at].paths) read_.insert(fs::path(path).lexically_normal());
      for (const auto& [name, block] : all[at].foreign_launches)
        launches_.insert({name, {paths[at].parent_path(), block}});
      for (Kernel& kernel : all[at].kernels) {
        const auto [place, is_new] = by_place_.try_emplace({kernel.file, kernel.line, kernel.name});
        // A file that includes another knows more of its kernels than that file does alone.
        kernel.is_included = kernel.file != shown(paths[at]);
        const auto rank = [](const Kernel& own) {
          return std::tuple(own.status == kOk, own.unsupplied.empty(), own.users_block.has_value(), own.is_included,
                            own.tokens);
        };
        if (is_new || rank(kernel) > rank(place->second)) place->second = std::move(kernel);
      }
    }
  }

  void walk(const fs::path& folder) {
    std::error_code error;
    if (!visited_.insert(fs::canonical(folder, error)).second) return;
    std::set<std::pair<bool, fs::path>> entries;  // Links last, so that a folder is listed under its own name.
    for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
         entry.increment(error)) {
      std::error_code ignored;
      entries.emplace(entry->is_symlink(ignored), entry->path());
    }
    if (error) by_place_[{shown(folder), 0, ""}] = {"", shown(folder), 0, "cannot be listed: " + error.message()};
    for (const auto& [is_link, path] : entries) {
      if (fs::is_directory(path, error)) {
        // A link to a folder above would bring in everything beside the tree.
        const bool leads_above =
            is_link && (base_ / "").string().starts_with((fs::canonical(path, error) / "").string());
        if (!path.filename().string().starts_with('.') && !leads_above) walk(path);
      } else if (is_one_of(path.extension().string(), ".cu .cuh .h .hh .hpp .hxx .c .cc .cpp .cxx .inl .inc")) {
        sources_.push_back(path);
        by_name_.emplace(path.filename(), path);
      }
    }
  }

  std::string shown(const fs::path& path) const { return path.lexically_normal().lexically_relative(base_); }

  // Beside the includer, then in the -I folders, then the nearest file of the tree whose path ends in that name.
  fs::path locate(const std::string& name, const fs::path& includer, const std::vector<std::string>& folders) const {
    std::error_code error;
    if (fs::is_regular_file(includer.parent_path() / name, error)) return includer.parent_path() / name;
    for (const std::string& folder : folders) {
      if (fs::is_regular_file(fs::path(folder) / name, error)) return fs::path(folder) / name;
    }
    fs::path nearest;
    std::ptrdiff_t longest = -1;
    for (auto [at, end] = by_name_.equal_range(fs::path(name).filename()); at != end; ++at) {
      const std::string& path = at->second.native();
      const std::ptrdiff_t shared = std::ranges::mismatch(path, includer.native()).in1 - path.begin();
      if (!path.ends_with('/' + name) || shared <= longest) continue;
      nearest = path;
      longest = shared;
    }
    return nearest;
  }

  // Adds the folders of the headers that only the tree has. Tells whether any of the files may concern a kernel.
  bool follow_includes(const fs::path& path, const std::string& text, std::set<fs::path>& seen,
                       Reading& reading) const {
    bool has_kernel = text.find("__global__") != std::string::npos || text.find("<<<") != std::string::npos;
    for (const std::string& name : headers_named_in(text)) {
      const std::string header = locate(name, path, reading.include_folders);
      std::error_code ignored;
      if (fs::is_other(path.parent_path() / name, ignored)) reading.endless.push_back(path.parent_path() / name);
      if (header.empty()) continue;
      const std::string folder = header.substr(0, header.size() - std::min(header.size(), name.size() + 1));
      if (std::ranges::count(reading.include_folders, folder) == 0) reading.include_folders.push_back(folder);
      try {
        if (seen.insert(fs::canonical(header, ignored)).second)
          has_kernel |= follow_includes(header, read_text(header), seen, reading);
      } catch (const core::Error&) {
        // The compiler names whatever a kernel then lacks.
      }
    }
    return has_kernel;
  }

  // Nothing if the file has no kernel to add.
  std::optional<Source> source_at(const fs::path& path) const {
    const std::string text = read_text(path);
    if (path.extension() != ".cu" && text.find("__global__") == std::string::npos) return std::nullopt;
    const auto command = commands_.find(path);
    CompileFlags flags = command != commands_.end() ? command->second : CompileFlags();
    flags.definitions.insert(flags.definitions.end(), options_.definitions.begin(), options_.definitions.end());
    auto place = flags.include_folders.begin();
    for (const std::string& folder : options_.include_folders) {
      place = flags.include_folders.insert(place, fs::absolute(folder)) + 1;
    }
    std::erase_if(flags.include_folders, is_the_systems);
    Reading reading{path, base_, flags.include_folders, flags.definitions, flags.options, options_.arch, instances_};
    std::set<fs::path> seen = {path};
    if (!follow_includes(path, text, seen, reading) && flags.definitions.empty()) return std::nullopt;
    seen.erase(path);
    const bool has_code = text.find('{') != std::string::npos || text.find("define") != std::string::npos;
    return Source{std::move(reading), has_code ? std::nullopt : std::optional(FileKind{seen, flags.definitions})};
  }

  const TreeOptions& options_;
  const WorkerOptions& workers_;
  std::vector<Reading::Instance> instances_;
  std::vector<Compiler> compilers_;
  fs::path base_;
  std::vector<fs::path> sources_;
  std::map<std::string, CompileFlags> commands_;
  std::multimap<std::string, fs::path> by_name_;
  std::set<fs::path> visited_, read_;
  std::map<std::tuple<std::string, int, std::string>, Kernel> by_place_;
  std::multimap<std::string, std::pair<fs::path, Dim>> launches_;  // By kernel, with the folder of the launch.
};

// The first for a key counts.
std::vector<Reading::Instance> instances_of(const Value& spec, const std::vector<Value>& launches) {
  std::vector<Reading::Instance> instances;
  const auto add = [&](const std::string& key, const Value& arguments) {
    if (arguments.items().empty()) return;
    instances.push_back({key});
    for (const Value& argument : arguments.items()) instances.back().arguments.push_back(to_plain_text(argument));
  };
  for (const Value& kernel : spec["kernels"].members()) add(kernel.key(), kernel["template"]);
  for (const Value& launch : launches) add(launch["name"].text(), launch["template"]);
  return instances;
}

// Of the spec, only the choice among a template's instances and the tolerance still count.
void take_launch(Kernel& kernel, const std::vector<Value>& launches) {
  const auto is_named = [&](const Value& launch) {
    const auto is_same = [](const Value& a, const Value& b) { return to_plain_text(a) == to_plain_text(b); };
    const std::vector<Value>& wanted = kernel.spec["template"].items();
    const std::string& instance = launch["instance"].text();
    return instance.substr(0, instance.find('<')) == kernel.expression.substr(0, kernel.expression.find('<')) &&
           (wanted.empty() || std::ranges::equal(wanted, launch["template"].items(), is_same));
  };
  auto launch = std::ranges::find_if(launches, [&](const Value& own) { return is_named(own) && fits(own, kernel); });
  if (launch == launches.end()) launch = std::ranges::find_if(launches, is_named);
  if (launch == launches.end()) {
    kernel.status = "the captured program did not launch it";
    return;
  }
  const std::int64_t side = std::max<std::int64_t>(1, std::llround(std::sqrt(launch->at("threads").real())));
  kernel.spec = Value().set("captured", *launch).set("side", side).set("tolerance", kernel.spec["tolerance"]);
  if ((*launch)["problem"].is_null()) kernel.users_block = evaluate_dim(launch->at("block"), {});
}

}  // namespace

std::vector<Kernel> find_kernels(const TreeOptions& options, const WorkerOptions& workers) {
  const std::vector<Value> launches = options.capture.empty() ? std::vector<Value>() : read_capture(options.capture);
  if (!options.capture.empty() && launches.empty()) core::refuse("{} holds no captured launch", options.capture);
  std::vector<Kernel> kernels = Tree(options, workers, instances_of(options.spec, launches)).kernels();
  const Value& specs = options.spec["kernels"];
  for (Kernel& kernel : kernels) {
    const std::string key = kernel.file + ':' + kernel.name;
    kernel.spec = specs[key].is_null() ? specs[kernel.name] : specs[key];
    if (!launches.empty() && kernel.status == kOk) take_launch(kernel, launches);
    for (const Value& part : kernel.spec.members()) kernel.fingerprint = hash_of_spec(part, kernel.fingerprint);
    for (const std::string& option : kernel.options) kernel.fingerprint = hash_of(option, kernel.fingerprint);
  }
  for (const Value& spec : options.spec["kernels"].members()) {
    const auto is_meant = [&](const Kernel& kernel) {
      return spec.key() == kernel.name || spec.key() == kernel.file + ':' + kernel.name;
    };
    if (std::ranges::none_of(kernels, is_meant)) {
      core::refuse("the spec file names the kernel \"{}\", which is not in {}", spec.key(), options.root);
    }
  }
  std::map<std::uint64_t, const Kernel*> originals;
  for (Kernel& kernel : kernels) {
    if (kernel.status != kOk || options.keeps_duplicates) continue;
    const Kernel* original = originals.try_emplace(kernel.fingerprint, &kernel).first->second;
    if (original == &kernel) continue;
    kernel = {kernel.name, kernel.file, kernel.line,
              fmt::format("duplicate of {} in {}", original->name, original->file)};
  }
  return kernels;
}

}  // namespace haloconv::sweep
