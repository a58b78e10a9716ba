// The platform layer, through the classes that use it: files, stores, memory and whole jobs.
#include "platform.h"

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <system_error>
#include <thread>

#include "driver.h"
#include "job.h"
#include "jpeg_writer.h"
#include "pool.h"
#include "recycler.h"

namespace stoker::digests {
namespace {

namespace fs = std::filesystem;
using Contents = std::vector<uint8_t>;

constexpr size_t kTarBlock = 512, kSlots = 1024, kTableEnd = 4096 + 16 * kSlots;
constexpr size_t kStoreBytes = 64 << 20;
// Two, three and four bytes a letter in UTF-8. No letter has a second spelling.
const std::string kForeignName = "кот 猫 🐈";

void expect(bool condition, const std::string& claim) {
  if (!condition) throw std::logic_error("it is not true that " + claim);
}

fs::path path_of(const std::string& utf8) { return std::u8string(utf8.begin(), utf8.end()); }

// The working folder for as long as it lives, so that every path is short and the same each time.
class TemporaryFolder {
 public:
  TemporaryFolder() {
    fs::create_directory(path_);
    fs::current_path(path_);
  }
  ~TemporaryFolder() {
    fs::current_path(earlier_);
    fs::remove_all(path_);
  }

 private:
  fs::path earlier_ = fs::current_path();
  fs::path path_ =
      fs::temp_directory_path() / ("stoker-digests-" + std::to_string(std::random_device()()));
};

Contents random_bytes(size_t count, Rng& rng) {
  Contents bytes(count);
  for (uint8_t& byte : bytes) byte = rng.word();
  return bytes;
}

void write_file(const std::string& path, Bytes contents) {
  std::ofstream file(path_of(path), std::ios::binary);
  file.write(reinterpret_cast<const char*>(contents.data()), contents.size());
  expect(file.good(), path + " was written");
}

Contents read_source(const Source& source, FileRoom* room = nullptr) {
  Scratch scratch;
  const File file(source, room);
  const Bytes bytes = file.head(file.size(), scratch);
  return {bytes.begin(), bytes.end()};
}

// A file has no stamp just after it has changed.
uint64_t settled_stamp(const std::string& path) {
  for (int attempt = 0; attempt < 1000; ++attempt) {
    if (const uint64_t stamp = File({.path = path}).stamp()) return stamp;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  throw std::logic_error(path + " never got a stamp");
}

// The standard library may not take long paths, so folders are nested by renaming short ones.
Contents read_through_long_path(const Contents& contents) {
  constexpr int kDepth = 8;
  const std::string name(60, 'n');
  std::string path = name + "/file";
  fs::create_directory(name);
  write_file(path, contents);
  for (int i = 0; i < kDepth; ++i) {
    fs::create_directory("outer");
    fs::rename(name, "outer/" + name);
    fs::rename("outer", name);
    path = name + "/" + path;
  }
  const Contents read = read_source({.path = name + "/../" + path});
  for (int i = 0; i < kDepth; ++i) {
    fs::rename(name, "outer");
    fs::rename("outer/" + name, name);
    fs::remove("outer");
  }
  return read;
}

void check_paths() {
  Rng rng;
  Digest digest;
  const Contents contents = random_bytes(70'001, rng);
  fs::create_directory(path_of(kForeignName));
  const std::string foreign = kForeignName + "/" + kForeignName;
  for (const std::string& path : {std::string("plain"), foreign}) {
    write_file(path, contents);
    const Contents read = read_source({.path = path});
    expect(read == contents, path + " is read back");
    digest.add(std::span(read));
  }
  expect(read_through_long_path(contents) == contents, "a path of 600 letters is followed");
  // The last three are "plain" to a careless reader.
  for (const std::string& path :
       {std::string(), kForeignName, std::string("missing"), std::string("plain\0x", 7),
        std::string("plain\xE7\x8C"), std::string("pl\xC1\xA1in")}) {
    expect(read_source({.path = path}).empty(), "'" + path + "' gives nothing");
  }
  report("platform, paths", digest);
}

void check_changes() {
  Rng rng;
  const Contents first = random_bytes(100, rng), second = random_bytes(100, rng);
  write_file("changing", first);
  const uint64_t stamp = settled_stamp("changing");
  expect(settled_stamp("changing") == stamp, "a stamp stays while its file does");
  const Source source{.path = "changing"};
  const File before(source);
  expect(before.is_current(), "an unchanged file is current");
  const auto modified = fs::last_write_time("changing");
  write_file("changing", second);
  expect(settled_stamp("changing") != stamp, "a stamp follows the contents");
  expect(!before.is_current(), "a rewritten file is not current");

  const File held(source);
  fs::rename("changing", "moved");
  write_file("changing", first);
  fs::last_write_time("changing", modified);
  Contents read(second.size());
  expect(!held.is_current(), "a replaced file is not current");
  expect(held.copy(0, read) && read == second, "an open file is read after it has been moved");

  const auto age = std::chrono::system_clock::now().time_since_epoch() -
                   std::chrono::nanoseconds(platform::facts_of("changing")->changed);
  expect(std::chrono::abs(age) < std::chrono::minutes(30), "files' times count from 1970");
}

void check_room() {
  constexpr int kFiles = 100, kLow = 40;
  Rng rng;
  write_file("large", random_bytes(100'000, rng));
  const Source source{.path = "large"};
  FileRoom room(kLow, kLow, 0);
  for (int round = 0; round < 2; ++round) {
    std::vector<std::unique_ptr<File>> held;
    for (int i = 0; i < kFiles; ++i) {
      auto file = std::make_unique<File>(source, &room);
      if (file->hold(file->size())) held.push_back(std::move(file));
    }
    expect(held.size() > kLow / 2 && held.size() <= kLow, "the room bounds the open files");
  }
}

// The core looks at nothing in a tar's header block but its digest.
std::vector<Source> write_tar(const std::string& path, const std::vector<Contents>& members,
                              Rng& rng) {
  Contents tar;
  std::vector<Source> sources;
  for (const Contents& member : members) {
    const Contents block = random_bytes(kTarBlock, rng);
    tar.insert(tar.end(), block.begin(), block.end());
    sources.push_back({Source::kMember, path, tar.size(), member.size(), digest(block)});
    tar.insert(tar.end(), member.begin(), member.end());
    tar.resize((tar.size() + kTarBlock - 1) / kTarBlock * kTarBlock);
  }
  write_file(path, tar);
  return sources;
}

void run(Pool& pool, size_t count, std::function<void(size_t, Scratch&)> body) {
  Loop loop{std::move(body), 0, count};
  pool.submit(loop, false);
  while (!pool.wait(loop, std::chrono::milliseconds(1))) {
  }
}

void check_tar(Pool& pool) {
  Rng rng;
  std::vector<Contents> members(200), read(members.size());
  for (Contents& member : members) member = random_bytes(rng.integer(1, 9000), rng);
  const std::vector<Source> sources = write_tar(kForeignName + ".tar", members, rng);
  FileRoom room(100, 100, 0);
  run(pool, members.size(),
      [&](size_t row, Scratch&) { read[row] = read_source(sources[row], &room); });
  expect(read == members, "threads read their own ranges through one handle");
  expect(File(sources[0], &room).is_shared(), "members share their tar's handle");
  Source moved = sources[1], beyond = sources.back();
  moved.offset += kTarBlock;
  beyond.length += kTarBlock;
  expect(read_source(moved).empty() && read_source(beyond).empty(), "wrong ranges give nothing");
  Digest digest;
  for (const Contents& member : read) digest.add(std::span(member));
  report("platform, tar", digest);
}

// A C stream, for its descriptor.
struct Stream {
  Stream(const char* path, const char* mode) : file(std::fopen(path, mode)) {
    expect(file, std::string(path) + " opens");
  }
  Stream(const Stream&) = delete;
  ~Stream() { std::fclose(file); }
  int descriptor() const { return fileno(file); }

  std::FILE* file;
};

void create_store(const char* path) {
  std::vector<uint64_t> words(kTableEnd / sizeof(uint64_t));
  // The counters of the end and of the listed end.
  words[8] = words[9] = kTableEnd;
  write_file(path, {reinterpret_cast<const uint8_t*>(words.data()), kTableEnd});
}

std::unique_ptr<Store> open_store(const char* path, bool is_writable, bool rewrites = false) {
  const Stream stream(path, is_writable ? "r+b" : "rb");
  return std::make_unique<Store>(
      stream.descriptor(), std::make_unique<Writer>(stream.descriptor(), path),
      Store::Options{0, kSlots, kStoreBytes, kStoreBytes, 7, is_writable, true, rewrites});
}

bool holds(Store& store, uint64_t key, Bytes payload) {
  const std::optional<Record> record = store.find(key, 1);
  if (record) store.read_ahead(*record);
  return record && store.is_intact(*record) && std::ranges::equal(record->payload, payload);
}

void check_store(Pool& pool) {
  constexpr size_t kAlone = 50;
  Rng rng;
  std::vector<Contents> payloads(300);
  for (Contents& payload : payloads) payload = random_bytes(rng.integer(0, 20'000), rng);
  create_store("store");
  // More of them than keep a handle, so that some open the path for each write.
  std::vector<std::unique_ptr<Store>> stores;
  for (int i = 0; i < 6; ++i) stores.push_back(open_store("store", true));
  const auto put = [&](size_t key) {
    stores[key % stores.size()]->put(key + 8, 1, bytes_of(uint64_t{key}), payloads[key]);
  };
  for (size_t key = 0; key < kAlone; ++key) put(key);
  // What one thread has written is the same file on every system.
  const Contents file = read_source({.path = "store"});
  Digest digest;
  digest.add(std::span(file).first(stores[0]->end()));
  report("platform, store", digest);

  run(pool, payloads.size() - kAlone, [&](size_t row, Scratch&) { put(kAlone + row); });
  const uint64_t end = stores[0]->end();
  for (size_t key = 0; key < payloads.size(); ++key) {
    expect(holds(*stores[0], key + 8, payloads[key]), "a mapping shows what others have written");
  }
  stores.clear();
  // As POSIX leaves it: shorter than the mapping that is asked for.
  fs::resize_file("store", end);
  const auto reader = open_store("store", false);
  for (size_t key = 0; key < payloads.size(); ++key) {
    expect(holds(*reader, key + 8, payloads[key]), "records outlast their writers");
  }
  expect(!reader->has_room(1) && reader->write_error() == EROFS, "a reader adds nothing");
}

void check_lost_pages() {
  Rng rng;
  const Contents payload = random_bytes(200'000, rng);
  create_store("cut");
  const auto store = open_store("cut", true);
  store->put(8, 1, {}, payload);
  const std::optional<Record> record = store->find(8, 1);
  expect(record.has_value(), "the record is there");
  std::error_code refusal;
  fs::resize_file("cut", 0, refusal);
  expect(store->is_intact(*record) == bool(refusal) && store->is_lost() == !refusal,
         "cutting a mapped file is refused or survived");
}

int error_of_mapping(int descriptor, uint64_t offset, bool is_writable) {
  try {
    Mapping(descriptor, offset, 100, is_writable, false);
  } catch (const std::system_error& error) {
    return error.code().value();
  }
  return 0;
}

void check_offsets_and_errors() {
  constexpr uint64_t kFarOffset = uint64_t{5} << 30;
  Rng rng;
  const Contents bytes = random_bytes(100, rng);
  const Stream stream("far", "w+b");
  const Mapping mapping(stream.descriptor(), kFarOffset, bytes.size(), true, false);
  const Bytes all = bytes;
  expect(!Writer(stream.descriptor(), "").write(kFarOffset, {all.first(30), {}, all.subspan(30)}),
         "a borrowed descriptor is written");
  Contents read(bytes.size());
  expect(File({.path = "far"}).copy(kFarOffset, read) && read == bytes &&
             std::equal(bytes.begin(), bytes.end(), mapping.data()),
         "offsets have 64 bits");

  const Stream reading("far", "rb");
  expect(error_of_mapping(reading.descriptor(), 0, true) == EACCES, "access is checked");
  expect(error_of_mapping(reading.descriptor(), 1, false) == EINVAL, "alignment is checked");
  expect(error_of_mapping(999, 0, false) == EBADF, "a closed descriptor is an error");
  expect(Writer(999, "").write(0, {all}) == EBADF, "a closed descriptor is not written");
  std::vector<std::unique_ptr<Writer>> writers;
  for (const char* path : {"far", "far", "far", "far", "plain", "missing"}) {
    writers.push_back(std::make_unique<Writer>(stream.descriptor(), path));
  }
  expect(writers[4]->write(0, {all}) == ENOENT && writers[5]->write(0, {all}) == ENOENT,
         "a path that leads to another file, or to none, is not written");
}

void check_memory() {
  const auto recycler = std::make_shared<Recycler>();
  for (size_t size : {1, 5000, 300'000, 400'000, 3'000'000}) {
    std::shared_ptr<uint8_t> block = recycler->take(size);
    uint8_t* const address = block.get();
    expect(reinterpret_cast<uintptr_t>(address) % 64 == 0, "blocks are aligned");
    std::fill_n(address, size, 1);
    block.reset();
    expect(recycler->take(size).get() == address, "blocks are used again");
  }
  platform::trim_heap();
}

// Crops and resizes each file. Returns the batch, and how many samples came out of `pixels`.
std::pair<Contents, size_t> render(const std::vector<Source>& sources, Store& pixels, Store& seeks,
                                   Pool& pool) {
  static constexpr double kCrop[] = {3, 5, 60, 50}, kResize[] = {24, 32, 1};
  const Output output(3, false, {});
  const size_t bytes = output.bytes({24, 32});
  Job job(sources.size());
  for (size_t row = 0; row < job.count(); ++row) job.set_file(row, sources[row]);
  job.hold_files(std::make_shared<FileRoom>(20, 20, 100'000));
  job.use_seek_store(&seeks, 0.5);
  for (size_t row = 0; row < job.count(); row += 2) job.use_pixel_store(row, &pixels, 0);
  run(pool, job.count(), [&](size_t row, Scratch& scratch) { job.probe(row, scratch); });
  for (size_t row = 0; row < job.count(); ++row) {
    const Size size = job.sizes()[row];
    job.append(row, Opcode::kWindow, kCrop);
    if (row % 2 == 0) job.checkpoint(row, size, 3);
    job.append(row, Opcode::kResample, kResize);
    job.set_output(row, &output, row * bytes, (row + 1) * bytes);
  }
  Contents batch(job.count() * bytes);
  run(pool, job.count(),
      [&](size_t row, Scratch& scratch) { job.render(row, {batch, 0}, scratch, &pool.budget()); });
  expect(std::ranges::count(job.statuses(), Status::kDone) == std::ssize(sources),
         "the core made every sample");
  return {batch, job.take_count(kRecalled)};
}

void check_job(Pool& pool) {
  Rng rng;
  std::vector<Contents> files(16);
  for (Contents& file : files) {
    file = random_jpeg({.size = {rng.integer(70, 200), rng.integer(70, 200)}}, rng);
  }
  std::vector<Source> sources = write_tar("photos.tar", files, rng);
  for (size_t i = 0; i < files.size(); ++i) {
    sources.push_back({.path = kForeignName + std::to_string(i) + ".jpg"});
    write_file(sources.back().path, files[i]);
  }
  settled_stamp(sources.back().path);
  create_store("pixels");
  create_store("seeks");
  const auto pixels = open_store("pixels", true), seeks = open_store("seeks", true, true);
  const auto [first, recalled_at_first] = render(sources, *pixels, *seeks, pool);
  const auto [second, recalled] = render(sources, *pixels, *seeks, pool);
  expect(!recalled_at_first && recalled == sources.size() / 2, "the second pass is recalled");
  expect(seeks->end() > kTableEnd, "seek points were stored");
  expect(second == first, "the stores change no byte");
  Digest digest;
  digest.add(std::span(first));
  report("platform, job", digest);
}

}  // namespace

void check_platform() {
  const TemporaryFolder folder;
  Pool pool(4, 1 << 20);
  check_paths();
  check_changes();
  check_room();
  check_tar(pool);
  check_store(pool);
  check_lost_pages();
  check_offsets_and_errors();
  check_memory();
  check_job(pool);
}

}  // namespace stoker::digests
