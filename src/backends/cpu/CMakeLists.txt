find_package(Boost CONFIG REQUIRED COMPONENTS context)

ringlane_layer(ringlane_cpu
  backend.cpp block.cpp executor.cpp fiber.cpp host_memory.cpp kernel.cpp polling.cpp segment.cpp
  stream.cpp workers.cpp)
target_link_libraries(ringlane_cpu PUBLIC Boost::context)
