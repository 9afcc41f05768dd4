// What a stage of ringlane::stream can do with its page, in OpenCL C 1.2. A stage that only reads
// its page and writes its output needs no header.
#ifndef RINGLANE_DEVICE_STREAM_CL
#define RINGLANE_DEVICE_STREAM_CL

/// The pipeline fills in a parameter `__global PageRef*`, declared anywhere after `out`. Make it
/// const if the stage neither rejects nor replies. The layout is that of abi::PageRecord.
typedef struct PageRef {
  ulong note_[4];
  // As PageInfo gave them. All are 0 in a ring that others fill.
  ulong frame_id;
  ulong arrival_ns;
  uint mask_words_;
  uint header_bytes;
  ulong acquisition;

  ulong rejected_;
  ulong reserved_;
  ulong reply_;
  ulong replied_ns_;
  ulong tail_[4];
} PageRef;

/// No later stage sees the page, and its result is marked. Any work-item may call it.
static inline void page_reject(__global PageRef* ref) {
  ref->rejected_ = ULONG_MAX;  // The host knows which stage this is.
}

/// Once the stage has ended, the host sends `value` where Options::replies says. One work-item of a
/// stage may call it.
static inline void page_reply(__global PageRef* ref, ulong value) {
  ref->reply_ = value;
  ref->replied_ns_ = LONG_MAX;  // Until it has left.
}

/// Bit i % 64 of word i / 64 is set if packet i is missing.
static inline __global const ulong* page_mask_(__global const PageRef* ref) {
  return (__global const ulong*)(ref + 1);
}

static inline bool page_missing(__global const PageRef* ref, uint packet) {
  return packet / 64 < ref->mask_words_ && (page_mask_(ref)[packet / 64] >> packet % 64 & 1) != 0;
}

/// Whether no packet is missing.
static inline bool page_complete(__global const PageRef* ref) {
  ulong missing = 0;
  for (uint word = 0; word < ref->mask_words_; ++word) {
    missing |= page_mask_(ref)[word];
  }
  return missing == 0;
}

/// The frame's first header. Aligned to 8 bytes.
static inline __global const uchar* page_header(__global const PageRef* ref) {
  return (__global const uchar*)(page_mask_(ref) + ref->mask_words_);
}

#endif
