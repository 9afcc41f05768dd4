// Attributes of later versions of AMD's headers, which programs built with those ask for. They have
// our own names, so that this builds with any version.
#pragma once

namespace ringlane::hsa {

// NOLINTBEGIN(performance-enum-size): they are compared with the API's ints.
enum NewerSystemInfo : int {
  kSystemMwaitxEnabled = 0x203,
  kSystemDmaBufSupported = 0x204,
  kSystemVirtualMemorySupported = 0x205,
  kSystemXnackEnabled = 0x206,
  kSystemExtensionVersionMajor = 0x207,
  kSystemExtensionVersionMinor = 0x208,
};

enum NewerAgentInfo : int {
  kAgentMemoryAvailable = 0xA015,
  kAgentTimestampFrequency = 0xA016,
  kAgentAsicFamily = 0xA107,
  kAgentMicrocodeVersion = 0xA108,
  kAgentSdmaMicrocodeVersion = 0xA109,
  kAgentSdmaEngines = 0xA10A,
  kAgentSdmaXgmiEngines = 0xA10B,
  kAgentIommuSupport = 0xA110,
  kAgentXccCount = 0xA111,
  kAgentDriverUid = 0xA112,
  kAgentNearestCpu = 0xA113,
  kAgentMemoryProperties = 0xA114,
  kAgentAqlExtensions = 0xA115,
  kAgentScratchLimitMax = 0xA116,
  kAgentScratchLimitCurrent = 0xA117,
};

enum NewerPoolInfo : int {
  kPoolLocation = 17,
  kPoolRecommendedGranule = 18,
};
// NOLINTEND(performance-enum-size)

}  // namespace ringlane::hsa
