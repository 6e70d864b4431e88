cmake_minimum_required(VERSION 3.18)
project(jitkit LANGUAGES CXX)

option(JITKIT_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra $<$<BOOL:${JITKIT_WERROR}>:-Werror>)

# The call path crosses several files.
include(CheckIPOSupported)
check_ipo_supported(RESULT CMAKE_INTERPROCEDURAL_OPTIMIZATION)

find_package(Threads REQUIRED)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB launch_sources CONFIGURE_DEPENDS launch/*.cpp)
add_library(launch OBJECT ${launch_sources})
target_include_directories(launch PUBLIC .)
target_link_libraries(launch PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

file(GLOB python_sources CONFIGURE_DEPENDS python/*.cpp)
Python_add_library(_native MODULE WITH_SOABI ${python_sources})
target_link_libraries(_native PRIVATE launch)
install(TARGETS _native DESTINATION jitkit)

# A module of its own, which only users of jitkit.memory load.
file(GLOB memory_sources CONFIGURE_DEPENDS memory/*.cpp)
Python_add_library(_memory MODULE WITH_SOABI ${memory_sources} launch/cuda_driver.cpp
                   python/support.cpp)
target_include_directories(_memory PRIVATE .)
target_link_libraries(_memory PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
install(TARGETS _memory DESTINATION jitkit)

add_subdirectory(sanitizer)

install(DIRECTORY sim DESTINATION jitkit/_sim_sources) # built against libtorch on first use

add_subdirectory(runtime)
