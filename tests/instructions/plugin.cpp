// A plugin for qemu-user that counts the guest's instructions. The guest calls start_counting() and
// stop_counting(). The second prints a line for each function that ran: its count and its name.
#include <cstdint>
#include <cstdio>
#include <deque>
#include <map>
#include <string>

// Debian ships no header for plugins. These are the few functions that this one needs.
extern "C" {
struct Block;
struct Instruction;
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(uint64_t id, Block*));
void qemu_plugin_register_vcpu_tb_exec_cb(Block*, void (*)(unsigned cpu, void*), int flags, void*);
size_t qemu_plugin_tb_n_insns(const Block*);
Instruction* qemu_plugin_tb_get_insn(const Block*, size_t index);
const char* qemu_plugin_insn_symbol(const Instruction*);
}

namespace {

struct Tally {
  std::string function;
  uint64_t instructions, runs = 0;
};

// One for each translated block. The guest has one thread.
std::deque<Tally> tallies;

void count(unsigned, void* tally) { ++static_cast<Tally*>(tally)->runs; }

void start(unsigned, void*) {
  for (Tally& tally : tallies) tally.runs = 0;
}

void stop(unsigned, void*) {
  std::map<std::string, unsigned long long> counts;
  for (const Tally& tally : tallies) {
    if (tally.runs) counts[tally.function] += tally.runs * tally.instructions;
  }
  for (const auto& [function, total] : counts) std::printf("%llu %s\n", total, function.c_str());
  std::fflush(stdout);
}

void on_translation(uint64_t, Block* block) {
  const char* symbol = qemu_plugin_insn_symbol(qemu_plugin_tb_get_insn(block, 0));
  Tally& tally = tallies.emplace_back(Tally{symbol ? symbol : "?", qemu_plugin_tb_n_insns(block)});
  const auto on_run = tally.function == "start_counting"  ? start
                      : tally.function == "stop_counting" ? stop
                                                          : count;
  qemu_plugin_register_vcpu_tb_exec_cb(block, on_run, 0, &tally);
}

}  // namespace

extern "C" {
int qemu_plugin_version = PLUGIN_VERSION;

int qemu_plugin_install(uint64_t id, const void*, int, char**) {
  qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
  return 0;
}
}
