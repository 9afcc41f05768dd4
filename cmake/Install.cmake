# A prefix that can be moved, a Debian package of it, and the install component `python`, which is
# the compiled part of the wheel.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})

# The wheel's ringlane/bin and ringlane/lib lie as a prefix's do, since pyproject.toml makes
# CMAKE_INSTALL_LIBDIR lib.
function(ringlane_add_to_wheel target type)
  set(component COMPONENT python EXCLUDE_FROM_ALL)
  add_dependencies(ringlane_python ${target})
  if(type STREQUAL "SHARED_LIBRARY")
    # A wheel holds no symbolic links, so the file is copied as built, under the name that is loaded.
    set_target_properties(${target} PROPERTIES
      BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
    install(PROGRAMS $<TARGET_FILE:${target}> RENAME $<TARGET_SONAME_FILE_NAME:${target}>
      DESTINATION ringlane/lib ${component})
  else()
    install(TARGETS ${target} RUNTIME DESTINATION ringlane/bin ${component}
      LIBRARY DESTINATION ringlane/lib ${component})
  endif()
endfunction()

# ringlane_install(TARGET [EXPORT NAME] [WHEEL]) installs a program or a library, if it is built.
# EXPORT lets find_package offer it as ringlane::NAME, and WHEEL puts it into the wheel too.
function(ringlane_install target)
  cmake_parse_arguments(PARSE_ARGV 1 arg WHEEL EXPORT "")
  if(NOT TARGET ${target})
    return()
  endif()
  get_target_property(type ${target} TYPE)
  if(type STREQUAL "EXECUTABLE")
    set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH $ORIGIN/${bin_to_lib})
  else()
    set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH $ORIGIN)
  endif()
  if(arg_EXPORT)
    set_target_properties(${target} PROPERTIES EXPORT_NAME ${arg_EXPORT})
    install(TARGETS ${target} EXPORT ringlane INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  else()
    install(TARGETS ${target} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
  endif()
  if(arg_WHEEL AND TARGET ringlane_python)
    ringlane_add_to_wheel(${target} ${type})
  endif()
endfunction()

# ringlane_install_pkg_config(NAME DESCRIPTION LINK_FLAGS [HEADER_FOLDER]) installs NAME.pc.
function(ringlane_install_pkg_config name description link_flags)
  set(headers ${lib_to_include} ${ARGN})
  list(JOIN headers / headers)
  configure_file(cmake/ringlane.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

ringlane_install(ringlane EXPORT ringlane WHEEL)
ringlane_install(ringlane-hdf5 WHEEL)
ringlane_install(ringlane-zmq WHEEL)
ringlane_install(ringlane-interposer EXPORT interposer WHEEL)
ringlane_install(ringlane-clocks WHEEL)
ringlane_install(ringlane-hooks EXPORT hooks)
ringlane_install(ringlane-hsa EXPORT hsa)
ringlane_install(ringlane-atmi EXPORT atmi)
ringlane_install(ringlane-mpi EXPORT mpi)
ringlane_install(ringlane_cli WHEEL)
ringlane_install(ringlane_mpi_cli)
ringlane_install(ringlane-bench)
ringlane_install(ringlane-bench-habits)
ringlane_install(ringlane-bench-mpi)
if(TARGET ringlane-bench AND CUDAToolkit_FOUND)  # Its baselines load cuSOLVER and cuBLAS.
  set_property(TARGET ringlane-bench APPEND PROPERTY INSTALL_RPATH ${CUDAToolkit_LIBRARY_DIR})
endif()

ringlane_install_pkg_config(ringlane "${PROJECT_DESCRIPTION}. Its headers need C++20." -lringlane)
ringlane_install_pkg_config(ringlane-atmi "ATMI's C runtime API on ringlane" -lringlane-atmi
  ringlane/atmi)
if(TARGET ringlane-hooks)
  ringlane_install_pkg_config(ringlane-hooks "What ringlane_add_kernels links, for nvcc"
    "-Xlinker=--wrap=dlsym,--no-as-needed -lringlane-interposer -lringlane")
endif()
target_include_directories(ringlane-atmi INTERFACE
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}/ringlane/atmi>)

install(DIRECTORY include/ringlane TYPE INCLUDE)
install(FILES LICENSE README.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)

set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/ringlane)
install(EXPORT ringlane NAMESPACE ringlane:: FILE ringlane-targets.cmake
  DESTINATION ${config_folder})
write_basic_package_version_file(ringlane-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/ringlane-config.cmake cmake/RinglaneKernels.cmake cmake/find_function.cu
  ${PROJECT_BINARY_DIR}/ringlane-config-version.cmake DESTINATION ${config_folder})

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The ringlane project")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
# The CPU device compiles kernels at run time. The others are loaded when they are needed.
set(CPACK_DEBIAN_PACKAGE_DEPENDS g++)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS libopenblas0)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "ocl-icd-libopencl1, libamd-comgr2, libhsa-runtime-dev")
include(CPack)
