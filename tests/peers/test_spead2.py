"""A radio telescope's SPEAD heaps, sent by spead2 to a port on loopback."""

import numpy as np
import spead2
import spead2.send
from streaming import StreamTest

PAYLOAD_BYTES = 1024
# SPEAD's own 8 bytes; pointers for the heap's counter, size, offset and length; and for one item.
HEADER_BYTES = 8 + 5 * 8


class SpeadTest(StreamTest):
    def test_heaps_whose_counter_steps_become_frames(self):
        words = ["--frame-id", "10:6:be", "--id-step", 16, "--packets-per-frame", 8]
        words += ["--packet-index", "26:6:be", "--index-step", PAYLOAD_BYTES]
        words += ["--header-bytes", HEADER_BYTES, "--only-bytes", HEADER_BYTES + PAYLOAD_BYTES]
        words += ["--frame-timeout", 0, "--count", 10 * 8 + 1]  # The last packet ends the stream.
        running = self.start("--source", "udp://:0", *words, "--stage", "none", "--out", "o.npy")
        host, port = running.wait_for("listening on ").split(":")
        self.assertEqual(host, "127.0.0.1")

        config = spead2.send.StreamConfig(max_packet_size=HEADER_BYTES + PAYLOAD_BYTES, rate=1e7)
        sender = spead2.send.UdpStream(spead2.ThreadPool(), [(host, int(port))], config)
        sender.set_cnt_sequence(3, 16)
        items = spead2.send.ItemGroup(flavour=spead2.Flavour(4, 64, 48))
        spectra = np.random.default_rng(1).integers(0, 256, (10, 8 * PAYLOAD_BYTES), np.uint8)
        item = items.add_item(0x4300, "spectrum", "", shape=spectra.shape[1:], dtype=np.uint8)
        for spectrum in spectra:
            item.value = spectrum
            heap = items.get_heap(descriptors="none")
            heap.repeat_pointers = True
            sender.send_heap(heap)
        sender.send_heap(items.get_end())

        self.assert_has(running.finish(), frames=10, missing=0, dropped={"filtered": 1})
        self.assert_saved("o.npy", spectra)
        self.assertEqual([line["frame_id"] for line in self.index("o.npy")], [*range(3, 160, 16)])
