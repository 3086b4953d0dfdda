#include "cuda/cache.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <thread>

#include "cuda/digest.hpp"
#include "cuda/sources.hpp"
#include "cuda/standin/machine.hpp"

namespace haloconv::cuda {
namespace {

namespace fs = std::filesystem;

const KernelCache::Key kKey{90, digest("a kernel")};
const std::string kCubin(
    "\x7f"
    "ELF\0\n and more",
    15);

class Cache : public standin::Machine {
 protected:
  std::vector<fs::path> files() const { return {fs::directory_iterator(cache() / "kernels-v1"), {}}; }
  static void write(const fs::path& path, const std::string& bytes) { std::ofstream(path, std::ios::binary) << bytes; }
  static std::string read(const fs::path& path) {
    std::ifstream file(path, std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
  }
};

TEST(Digest, IsFnv1a) {
  EXPECT_EQ(digest(""), "6c62272e07bb014262b821756295c58d");
  EXPECT_EQ(digest("a"), "d228cb696f1a8caf78912b704e4a8964");
}

TEST(Sources, DigestFollowsTheIncludedFilesAndNoOthers) {
  const auto closure = [](std::string_view deep, std::string_view unrelated) {
    const Header headers[] = {{"a/top.cuh", "#pragma once\n  #  include \"b/deep.h\"  // why\n#include \"a/top.cuh\""},
                              {"b/deep.h", deep},
                              {"unrelated.h", unrelated}};
    return SourceTree(headers).closure("// #include \"unrelated.h\"\n#include <a/top.cuh>\n#include \"absent.h\"");
  };
  ASSERT_EQ(closure("1", "1").headers.size(), 2);
  EXPECT_EQ(closure("1", "1").digest, closure("1", "2").digest);
  EXPECT_NE(closure("1", "1").digest, closure("2", "1").digest);
}

TEST_F(Cache, FolderComesFromTheEnvironmentInOrder) {
  set("HOME", "/home/someone");
  set("XDG_CACHE_HOME", "/xdg");
  EXPECT_EQ(cache_folder(), cache());
  set("HALOCONV_CACHE_DIR", "");
  EXPECT_EQ(cache_folder(), "/xdg/haloconv");
  set("XDG_CACHE_HOME", "relative");
  EXPECT_EQ(cache_folder(), "/home/someone/.cache/haloconv");
  set("HOME", nullptr);
  EXPECT_EQ(cache_folder(), "");
  EXPECT_FALSE(KernelCache().store(kKey, 13000, kCubin));
  EXPECT_THAT(KernelCache().why_unwritable(), ::testing::HasSubstr("HOME"));
}

TEST_F(Cache, EveryPartOfTheKeyCounts) {
  const KernelCache store;
  ASSERT_TRUE(store.store(kKey, 13000, kCubin));
  EXPECT_EQ(store.load(kKey, 13000), kCubin);
  EXPECT_FALSE(store.load(kKey, 12080));
  EXPECT_FALSE(store.load({80, kKey.digest}, 13000));
  EXPECT_FALSE(store.load({90, digest("another")}, 13000));
}

TEST_F(Cache, AnyDamageIsAMissThatTheNextStoreRepairs) {
  const KernelCache store;
  ASSERT_TRUE(store.store(kKey, 13000, kCubin));
  const fs::path file = files().at(0);
  const std::string whole = read(file);
  std::vector<std::string> damaged{whole + "x", std::string(whole.size(), '\0')};
  for (std::size_t at = 0; at < whole.size(); ++at) {
    damaged.push_back(whole.substr(0, at));
    damaged.emplace_back(whole)[at] ^= 1;
  }
  for (const std::string& bytes : damaged) {
    write(file, bytes);
    ASSERT_FALSE(store.load(kKey, 13000)) << bytes;
    ASSERT_FALSE(store.load_any(kKey, 0)) << bytes;
  }
  ASSERT_TRUE(store.store(kKey, 13000, kCubin));
  EXPECT_EQ(store.load(kKey, 13000), kCubin);
}

TEST_F(Cache, AnEntryUnderAnotherNameIsAMiss) {
  const KernelCache store;
  const KernelCache::Key other{90, digest("another")};
  store.store(kKey, 13000, kCubin);
  store.store(other, 13000, "other");
  const std::vector<fs::path> both = files();
  const std::string first = read(both.at(0));
  write(both[0], read(both.at(1)));
  write(both[1], first);
  EXPECT_FALSE(store.load(kKey, 13000));
  EXPECT_FALSE(store.load(other, 13000));
}

TEST_F(Cache, AFolderInAnEntrysPlaceIsAMissAndLeavesNoLitter) {
  const KernelCache store;
  store.store(kKey, 13000, kCubin);
  const fs::path file = files().at(0);
  fs::remove(file);
  fs::create_directory(file);
  EXPECT_FALSE(store.load(kKey, 13000));
  EXPECT_FALSE(store.store(kKey, 13000, kCubin));
  EXPECT_EQ(files().size(), 1);
}

TEST_F(Cache, WithNoCompilerItGivesTheNewestThatTheDriverLoads) {
  const KernelCache store;
  for (const int version : {12010, 13000, 12080}) store.store(kKey, version, std::to_string(version));
  write(cache() / "kernels-v1" / "notes.txt", "not an entry");
  EXPECT_EQ(store.load_any(kKey, 13000), "13000");
  EXPECT_EQ(store.load_any(kKey, 12020), "12080");
  EXPECT_EQ(store.count(), 3);
  EXPECT_EQ(store.count({90, 12020}), 2);
  EXPECT_EQ(store.count({80}), 0);
}

TEST_F(Cache, AReadOnlyFolderStillServes) {
  KernelCache().store(kKey, 13000, kCubin);
  const auto readable = fs::perms::all & ~(fs::perms::owner_write | fs::perms::group_write | fs::perms::others_write);
  for (const fs::path& path : {files().at(0), cache() / "kernels-v1", cache(), folder()})
    fs::permissions(path, readable);
  standin::in_child([] {
    constexpr uid_t kNobody = 65534;
    if (geteuid() == 0 && seteuid(kNobody) != 0) GTEST_SKIP() << "permissions do not bind root";
    EXPECT_EQ(KernelCache().load(kKey, 13000), kCubin);
    EXPECT_FALSE(KernelCache().store(kKey, 12080, kCubin));
    EXPECT_EQ(KernelCache().why_unwritable(), "Permission denied");
  });
  for (const fs::path& path : {folder(), cache(), cache() / "kernels-v1"}) fs::permissions(path, fs::perms::owner_all);
}

class SharedCache : public Cache {
 protected:
  static constexpr uid_t kStranger = 65534;
  static constexpr gid_t kOtherGroup = 65534;

  SharedCache() { KernelCache().store(kKey, 13000, kCubin); }
  std::vector<fs::path> parts() const { return {cache(), cache() / "kernels-v1", files().at(0)}; }

  static void expect_served() { EXPECT_EQ(KernelCache().load(kKey, 13000), kCubin); }
  static void expect_skipped() {
    standin::in_child([] {
      ::testing::internal::CaptureStderr();
      EXPECT_FALSE(KernelCache().load(kKey, 13000));
      EXPECT_FALSE(KernelCache().load_any(kKey, 0));
      EXPECT_THAT(::testing::internal::GetCapturedStderr(), ::testing::MatchesRegex("haloconv: skipping [^\n]*\n"));
    });
  }
};

TEST_F(SharedCache, IsSkippedIfEveryoneCanWriteAnyPart) {
  for (const fs::path& part : parts()) {
    fs::permissions(part, fs::perms::others_write, fs::perm_options::add);
    expect_skipped();
    fs::permissions(part, fs::perms::others_write, fs::perm_options::remove);
    expect_served();
  }
  fs::permissions(cache(), fs::perms::all | fs::perms::sticky_bit);
  EXPECT_FALSE(KernelCache().store(kKey, 12080, kCubin));
  EXPECT_THAT(KernelCache().why_unwritable(), ::testing::HasSubstr("writable by every user"));
}

TEST_F(SharedCache, IsSkippedIfAnotherUserOwnsAnyPart) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can give a file away";
  for (const fs::path& part : parts()) {
    ASSERT_EQ(chown(part.c_str(), kStranger, getegid()), 0);
    expect_skipped();
    ASSERT_EQ(chown(part.c_str(), 0, getegid()), 0);
  }
}

TEST_F(SharedCache, MayBeATeamsOnlyIfItIsAskedForByName) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can give a file away";
  for (const fs::path& part : parts()) ASSERT_EQ(chown(part.c_str(), part == cache() ? 0 : kStranger, kOtherGroup), 0);
  fs::permissions(cache(), fs::perms::group_write, fs::perm_options::add);
  expect_skipped();
  standin::in_child([&] {
    ASSERT_EQ(setegid(kOtherGroup), 0);
    expect_served();
    fs::create_directory_symlink(cache(), folder() / "haloconv");
    set("XDG_CACHE_HOME", folder().c_str());
    set("HALOCONV_CACHE_DIR", nullptr);
    expect_skipped();
  });
}

TEST_F(SharedCache, IsMadePrivateWhateverTheUmask) {
  fs::remove_all(cache());
  standin::in_child([] {
    umask(0);
    ASSERT_TRUE(KernelCache().store(kKey, 13000, kCubin));
  });
  for (const fs::path& part : parts()) {
    EXPECT_EQ(fs::status(part).permissions() & (fs::perms::group_write | fs::perms::others_write), fs::perms::none);
  }
  expect_served();
}

TEST_F(Cache, ReadersNeverSeeAPartOfWhatManyWritersWrite) {
  const KernelCache store;
  const auto race = [&](char fill) {
    for (int round = 0; round < 40; ++round) {
      EXPECT_TRUE(store.store(kKey, 13000, std::string(20'000 + fill, fill)));
      const std::string seen = store.load(kKey, 13000).value_or("");
      ASSERT_FALSE(seen.empty());
      ASSERT_EQ(seen, std::string(20'000 + seen[0], seen[0]));
    }
  };
  std::vector<std::thread> writers;
  for (const char fill : {'a', 'b', 'c', 'd'}) writers.emplace_back(race, fill);
  for (std::thread& writer : writers) writer.join();
  EXPECT_EQ(files().size(), 1);
}

}  // namespace
}  // namespace haloconv::cuda
