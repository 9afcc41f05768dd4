# A user's project. With RINGLANE_GIT_URL it fetches ringlane; without, it finds an installed one.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES C CXX)

if(RINGLANE_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(ringlane GIT_REPOSITORY ${RINGLANE_GIT_URL} GIT_TAG main)
  FetchContent_MakeAvailable(ringlane)
else()
  find_package(ringlane 0.1 REQUIRED)
endif()

add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE ringlane::ringlane)

add_executable(atmi atmi.c)
target_link_libraries(atmi PRIVATE ringlane::atmi)
