#include "sweep/source/tree.hpp"

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

#include "sweep/base/files.hpp"
#include "sweep/base/hash.hpp"
#include "sweep/base/parallel.hpp"

namespace haloconv::sweep {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kLargestSource = 8 << 20;

std::string read_source(const std::string& path) {
  std::string text = read_file(path, kLargestSource);
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) core::refuse("UTF-16 text; save it as UTF-8");
  if (text.find('\0') != std::string::npos) core::refuse("a binary file");
  return text;
}

void refuse_other_keys(const Value& object, std::string_view keys) {
  for (const Value& member : object.members()) {
    if (!is_one_of(member.key(), keys) || member.key().find(' ') != std::string::npos) {
      core::refuse("the key \"{}\" is not one of: {}", member.key(), keys);
    }
  }
}

class Tree {
 public:
  explicit Tree(const TreeOptions& options) : options_(options) {
    std::error_code error;
    const fs::path root = fs::canonical(options.root, error);
    if (error) core::refuse("cannot read {}: {}", options.root, error.message());
    const bool is_folder = fs::is_directory(root);
    base_ = is_folder ? root : root.parent_path();
    if (is_folder) {
      walk(root);
    } else {
      sources_.push_back(root);
    }
    // A header's kernel is best read as part of a file that includes it.
    std::stable_partition(sources_.begin(), sources_.end(),
                          [](const fs::path& path) { return path.extension() == ".cu"; });
  }

  std::vector<Kernel> kernels() const {
    std::vector<std::vector<Kernel>> by_source(sources_.size());
    for_each_in_parallel(sources_.size(), options_.jobs,
                         [&](std::size_t index, int) { by_source[index] = kernels_of(sources_[index]); });
    std::map<std::tuple<std::string, int, std::string>, Kernel> by_place;
    for (const Kernel& folder : unreadable_) by_place[{folder.file, 0, ""}] = folder;
    for (std::vector<Kernel>& kernels : by_source) {
      for (Kernel& kernel : kernels) {
        const auto [place, is_new] = by_place.try_emplace({kernel.file, kernel.line, kernel.name});
        const bool tells_more =
            kernel.status == kOk && (place->second.status != kOk || (kernel.users_block && !place->second.users_block));
        if (is_new || tells_more) place->second = std::move(kernel);
      }
    }
    std::vector<Kernel> kernels;
    kernels.reserve(by_place.size());
    for (auto& [place, kernel] : by_place) kernels.push_back(std::move(kernel));
    return kernels;
  }

 private:
  void walk(const fs::path& folder) {
    std::error_code error;
    if (!visited_.insert(fs::canonical(folder, error)).second) return;
    std::set<std::pair<bool, fs::path>> entries;  // Links last, so that a folder is listed under its own name.
    for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
         entry.increment(error)) {
      std::error_code ignored;
      entries.emplace(entry->is_symlink(ignored), entry->path());
    }
    if (error) unreadable_.push_back({"", shown(folder), 0, "cannot be listed: " + error.message()});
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
  fs::path locate(const std::string& name, const fs::path& includer) const {
    std::error_code error;
    if (fs::is_regular_file(includer.parent_path() / name, error)) return includer.parent_path() / name;
    for (const std::string& folder : options_.include_folders) {
      if (fs::is_regular_file(fs::path(folder) / name, error)) return fs::absolute(fs::path(folder) / name);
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

  std::optional<SourceFile> header(const std::string& name, const std::string& includer) const {
    const fs::path path = locate(name, base_ / includer);
    try {
      if (!path.empty()) return SourceFile{shown(path), read_source(path)};
    } catch (const core::Error&) {
      // The compiler names whatever a kernel then lacks.
    }
    return {};
  }

  std::vector<Kernel> kernels_of(const fs::path& path) const {
    const Value& specs = options_.spec["kernels"];
    try {
      const SourceFile source{shown(path), read_source(path)};
      if (path.extension() != ".cu" && source.text.find("__global__") == std::string::npos) return {};
      Preprocessing settings{options_.arch, options_.definitions};
      settings.find_header = [this](const std::string& name, const std::string& from) { return header(name, from); };
      return extract_kernels(source, settings, [&](const std::string& file, const std::string& name) {
        return specs[file + ':' + name].is_null() ? specs[name] : specs[file + ':' + name];
      });
    } catch (const core::Error& error) {
      return {{"", shown(path), 0, error.what()}};
    }
  }

  const TreeOptions& options_;
  fs::path base_;
  std::vector<fs::path> sources_;
  std::multimap<std::string, fs::path> by_name_;
  std::set<fs::path> visited_;
  std::vector<Kernel> unreadable_;
};

}  // namespace

Value read_spec(const std::string& path) {
  const std::string text = read_file(path);
  return within(path, [&] {
    Value spec = parse_json(text);
    if (spec.at("version") != 1) core::refuse("version is {}; this release reads version 1", to_json(spec["version"]));
    refuse_other_keys(spec, "version kernels");
    for (const Value& kernel : spec["kernels"].members()) {
      within(kernel.key(), [&] {
        refuse_other_keys(kernel, "template arguments symbols shared_bytes threads grid block tolerance");
        for (const char* group : {"arguments", "symbols"}) {
          for (const Value& input : kernel[group].members()) {
            if (input.kind() == Value::Kind::object) refuse_other_keys(input, "size fill");
          }
        }
      });
    }
    return spec;
  });
}

std::vector<Kernel> find_kernels(const TreeOptions& options) {
  std::vector<Kernel> kernels = Tree(options).kernels();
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
