"""`ringlane stream` on an OpenCL device: each kind of source, stage and output, once.

With RINGLANE_DEVICE naming such a device, all the other tests of `stream` run there too.
"""

import os
from unittest import mock

import test_stream_live as live
import test_stream_options as options
import test_stream_recordings as recordings
from streaming import takes_opencl


def also_on_opencl(case, *names):
    """A case with only the tests of these names, which run on the first OpenCL device."""

    class OnOpencl(case):
        def setUp(self):
            super().setUp()
            if takes_opencl():
                self.skipTest("they have all run on this device")
            survey = self.json("devices")
            if not any(entry["backend"] == "opencl" for entry in survey["devices"]):
                self.skipTest("; ".join(survey["absent"]))
            self.enterContext(mock.patch.dict(os.environ, RINGLANE_DEVICE="opencl:0"))

    for name in {name for name in dir(case) if name.startswith("test_")} ^ set(names):
        assert hasattr(case, name), name
        setattr(OnOpencl, name, None)
    OnOpencl.__qualname__ = case.__qualname__
    return OnOpencl


Recordings = also_on_opencl(
    recordings.RealRecordingsTest,
    "test_every_row_of_the_expected_values",
    "test_camera_frames_through_a_kernel",
)
Files = also_on_opencl(recordings.FilesTest, "test_frames_reach_stages_and_the_index")
Stages = also_on_opencl(
    options.StagesTest,
    "test_each_stage_has_the_options_that_follow_it_and_state_lasts",
    "test_a_stage_takes_local_memory",
    "test_an_overrun_of_out_is_a_warning_and_spoils_no_row",
)
Refusals = also_on_opencl(options.RefusalsTest, "test_types_that_do_not_suit")
Udp = also_on_opencl(
    live.UdpTest, "test_replies_by_udp_and_to_a_word", "test_constants_are_read_again_on_request"
)
Rings = also_on_opencl(live.RingsTest, "test_board_on_an_ordinary_file")
