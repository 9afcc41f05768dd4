ringlane_layer(ringlane_sinks
  index.cpp
  outputs.cpp
  recorder.cpp
  recording_file.cpp
  recording_series.cpp
  shm_sink.cpp
  sinks.cpp)
target_link_libraries(ringlane_sinks PUBLIC ringlane_io)
ringlane_use_zeromq(ringlane_sinks zeromq_sink.cpp)
