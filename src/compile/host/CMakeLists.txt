ringlane_layer(ringlane_host_compiler
  arguments.cpp call_graph.cpp compiler.cpp describe.cpp lockstep.cpp loops.cpp
  program_text.cpp shared_object.cpp toolkit_headers.cpp translator.cpp workspace.cpp)
