// Files with headers, and files that are containers.
#include "stream/sources/packets.hpp"

namespace ringlane::test::packets {
namespace {

class Files : public PacketTest {
 protected:
  Outcome read(const std::string& name, const Bytes& contents, stream::PacketOptions options = {}) {
    open({"file:" + scratch.write(name, contents)}, std::move(options));
    start();
    return finish();
  }
};

TEST_F(Files, HeadersAreSkippedAtTheStartAndBeforeEachFrame) {
  const Outcome got =
      read("run", "title#1abcd#2efgh", {.page_bytes = 4, .skip_bytes = 5, .header_bytes = 2});
  EXPECT_EQ(got.contents(), (Packets{"abcd", "efgh"}));
  EXPECT_EQ(got.pages.at(1).header, "#2");
  EXPECT_EQ(got.warnings, "");
  EXPECT_REFUSED(read("run", "abc", {.skip_bytes = 5}), "3 bytes", "5 to skip");
}

TEST_F(Files, OneThatIsNoWholeNumberOfFramesSaysSo) {
  EXPECT_REFUSED(read("run", "#1abcd#2efgh#", {.page_bytes = 4, .header_bytes = 2}),
                 "no whole number of frames of 6 bytes", "it has 2, and 1 bytes more");
  EXPECT_REFUSED(read("run", "abcde", {.page_bytes = 4, .whole_pages = true}), "no whole number");
  const Outcome pages = read("run", "abcde", {.page_bytes = 4});
  EXPECT_EQ(pages.contents(), (Packets{"abcd", "e"}));
  EXPECT_TRUE(mentions(pages.warnings, {"no whole number"}));
  const Outcome frames = read("run", packet(1, 0) + "cut", {.frames = kFrames});
  EXPECT_TRUE(mentions(frames.warnings, {"no whole number", "44 bytes"}));
}

TEST_F(Files, AContainerIsRefusedByItsContentOrItsName) {
  EXPECT_REFUSED(read("a", "SIMPLE  =                    T"), "FITS");
  EXPECT_REFUSED(read("a", "HDR_VERSION 1.0\n"), "DADA");
  EXPECT_REFUSED(read("a", Bytes("MM\0*abcd", 8)), "TIFF");
  EXPECT_REFUSED(read("a", capture_of({"one"})), "pcap:");
  EXPECT_REFUSED(read("a.DADA", "# A comment first."), "DADA", "bytes to skip");
  EXPECT_EQ(read("a.dada", "HDR_SIZE 12\ndata", {.skip_bytes = 12}).contents(), Packets{"data"});
  EXPECT_EQ(read("a.gz", "as it is", {.skip_bytes = 0}).contents(), Packets{"as it is"});
}

}  // namespace
}  // namespace ringlane::test::packets
