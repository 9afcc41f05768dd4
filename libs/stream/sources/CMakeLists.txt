ringlane_layer(ringlane_sources
  assembler.cpp
  counter.cpp
  field.cpp
  intake.cpp
  packet_source.cpp
  recordings.cpp
  udp.cpp)
target_link_libraries(ringlane_sources PUBLIC ringlane_io)

# ringlane_optional_input(OPTION PART HEADER LIBRARY PACKAGE SOURCE) builds SOURCE, and defines
# OPTION as a macro, if the option is on and the library is there.
function(ringlane_optional_input option part header library package source)
  option(${option} "Build ${part} if ${package} is found" ON)
  find_path(${option}_INCLUDE ${header})
  find_library(${option}_LIBRARY ${library})
  set(found FALSE)
  if(${option} AND ${option}_INCLUDE AND ${option}_LIBRARY)
    set(found TRUE)
    target_sources(ringlane_sources PRIVATE ${source})
    target_compile_definitions(ringlane_sources PRIVATE ${option})
    target_include_directories(ringlane_sources SYSTEM PRIVATE ${${option}_INCLUDE})
    target_link_libraries(ringlane_sources PUBLIC ${${option}_LIBRARY})
  endif()
  ringlane_report(${part} found ${package})
endfunction()

ringlane_optional_input(RINGLANE_PCAP "pcap sources" pcap/pcap.h pcap libpcap-dev
  ${PROJECT_SOURCE_DIR}/libs/io/capture.cpp)
ringlane_optional_input(RINGLANE_ZMQ "ZeroMQ sources" zmq.h zmq libzmq3-dev zeromq.cpp)
